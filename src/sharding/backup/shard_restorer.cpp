#include "sharding/backup/shard_restorer.h"

#include <algorithm>
#include <format>

#include "base/strings.h"
#include "mysql/client/named_lock.h"
#include "sharding/backup/restore_guard_triggers.h"
#include "sharding/backup/restore_loader.h"
#include "sharding/metadata/table_ddl.h"

namespace shunt::sharding::backup {
namespace {

using mysql::quote_identifier;

constexpr std::string_view kTestObjectName = "_shunt_trial";
// The lock timeout is short for client tables, because clients queue behind DDL that waits for a
// lock. It is long for staging tables, which no client uses and on which the server may still be
// building indexes for a crashed process.
constexpr std::string_view kSetShortLockTimeout = "SET SESSION lock_wait_timeout = 1";
constexpr std::string_view kSetLongLockTimeout = "SET SESSION lock_wait_timeout = 86400";

bool is_routine(const SchemaObject& object) {
  return is_in_word_list(object.kind, "PROCEDURE FUNCTION");
}

}  // namespace

ShardRestorer::ShardRestorer(mysql::ConnectionPool& pool) : connection_(pool.open_connection()) {
  connection_.execute("SET SESSION wait_timeout = 300");
  connection_.execute(kSetShortLockTimeout);
  if (!mysql::try_acquire_named_lock(connection_, build_lock_name_sql("restore"),
                                     std::chrono::seconds(30))) {
    throw RetryableError(
        "timed out waiting for the restore lock on {}: a statement of an earlier restore is still "
        "running",
        connection_.get_endpoint().url.get_address());
  }
  is_mariadb_ = connection_.execute("SELECT VERSION()").get_string().contains("MariaDB");
  if (!has_table(connection_, std::string(kRestoreStateTable))) return;
  const mysql::QueryResult plan_row = connection_.execute(
      std::format("SELECT number, decided, orders FROM {} WHERE block = 0", kRestoreStateTable));
  if (plan_row.rows.empty()) return;
  if (plan_row.get_uint64() != kShardPlanFormatVersion) {
    throw PreconditionError(
        "table {} has format version {}, but this release supports version {}; upgrade shunt",
        kRestoreStateTable, plan_row.get_uint64(), kShardPlanFormatVersion);
  }
  has_plan_ = true;
  is_committed_ = plan_row.get_uint64(0, 1) != 0;
  shard_plan_ = ShardRestorePlan::deserialize(plan_row.get_string(0, 2));
}

void ShardRestorer::store_plan(ShardRestorePlan shard_plan) {
  if (has_plan_) return;
  drop_restore_state();
  connection_.execute(std::format(
      "CREATE TABLE {} (block BIGINT UNSIGNED PRIMARY KEY, number INT NOT NULL, row_count BIGINT"
      " NOT NULL, digest BIGINT UNSIGNED NOT NULL, decided BOOL NOT NULL, orders LONGBLOB)"
      " ENGINE = InnoDB",
      kRestoreStateTable));
  connection_.execute(std::format("INSERT {} VALUES (0, {}, 0, 0, FALSE, {})", kRestoreStateTable,
                                  kShardPlanFormatVersion,
                                  mysql::quote_literal(shard_plan.serialize(), "binary")));
  shard_plan_ = std::move(shard_plan);
  has_plan_ = true;
}

// Returns the constraints of `table` as they must be named while it is called `table_name`. MySQL
// renames an automatically named CHECK constraint together with its table.
std::vector<mysql::Constraint> ShardRestorer::get_renamed_constraints(
    const StagedTable& table, const std::string& table_name) const {
  std::vector<mysql::Constraint> constraints = mysql::TableDdl::parse(table.definition).constraints;
  for (mysql::Constraint& constraint : constraints) {
    if (!is_mariadb_ && !constraint.is_foreign_key() &&
        constraint.name.starts_with(table.name + "_chk_")) {
      constraint.name.replace(0, table.name.size(), table_name);
    }
  }
  return constraints;
}

void ShardRestorer::create_staging_tables() {
  connection_.execute(kSetLongLockTimeout);
  // On MySQL, a CHECK constraint's name must be unique in the database, as a foreign key's must be
  // on both servers. Constraints whose names could collide are added later, by add_constraints().
  const mysql::QueryResult existing_check_names =
      is_mariadb_ ? mysql::QueryResult()
                  : connection_.execute(
                        "SELECT CONSTRAINT_NAME FROM information_schema.CHECK_CONSTRAINTS WHERE"
                        " CONSTRAINT_SCHEMA = DATABASE()");
  for (const StagedTable& table : shard_plan_.tables) {
    if (has_table(connection_, table.get_staging_name())) continue;
    mysql::TableDdl table_ddl = mysql::TableDdl::parse(table.definition);
    if (table.is_large) table_ddl.extract_secondary_indexes();
    table_ddl.remove_inherited_collations();
    table_ddl.constraints = get_renamed_constraints(table, table.get_staging_name());
    std::erase_if(table_ddl.constraints, [&](const mysql::Constraint& constraint) {
      return constraint.is_foreign_key() ||
             std::ranges::contains(existing_check_names.rows, mysql::Row{constraint.name});
    });
    try {
      connection_.execute(
          table_ddl.build_create_sql({"", table.get_staging_name()}, table.next_auto_increment));
    } catch (const mysql::QueryError& error) {
      throw PreconditionError("cannot create the staging table for {}: {}", table.name,
                              error.what());
    }
  }
  for (const SchemaObject& object : shard_plan_.objects) test_object_creation(object);
  copy_guard_triggers(connection_, shard_plan_);
  drop_copied_guard_triggers(connection_, shard_plan_);
  connection_.execute(kSetShortLockTimeout);
}

void ShardRestorer::test_object_creation(const SchemaObject& object) {
  SchemaObject test_object = object;
  test_object.name = kTestObjectName;
  if (test_object.is_trigger())
    test_object.table = shard_plan_.find_table(object.table)->get_staging_name();
  if (test_object.kind == "VIEW") test_object.body = " AS SELECT 1";
  if (test_object.kind == "EVENT") test_object.body = " ON SCHEDULE EVERY 1 DAY DISABLE DO DO 0";
  try {
    drop_object(connection_, test_object);
    create_object(connection_, test_object);
    drop_object(connection_, test_object);
  } catch (const mysql::QueryError& error) {
    throw PreconditionError(
        "cannot create the {}: {}. Use an account with the required privileges, or pass {}--skip "
        "{} or --only-tables",
        object.get_label(), error.what(), object.definer.empty() ? "" : "--own-definer, ",
        object.name);
  }
}

void ShardRestorer::rename_tables(
    const std::vector<std::pair<std::string, std::string>>& name_pairs) {
  std::vector<std::string> rename_clauses;
  for (const auto& [old_name, new_name] : name_pairs) {
    if (has_table(connection_, old_name))
      rename_clauses.push_back(quote_identifier(old_name) + " TO " + quote_identifier(new_name));
  }
  if (!rename_clauses.empty())
    connection_.execute("RENAME TABLE " + join_strings(rename_clauses, ", "));
}

bool ShardRestorer::changes_table_definitions() {
  return std::ranges::any_of(shard_plan_.tables, [&](const StagedTable& table) {
    const std::string schema = read_schema_or_empty(connection_, table.name);
    return !schema.empty() && schema != table.definition;
  });
}

bool ShardRestorer::changes_router_catalog() {
  auto is_new_definition = [&](const StagedTable& table) {
    return read_schema_or_empty(connection_, table.name) != table.definition;
  };
  auto may_read_tables = [](const SchemaObject& object) {
    return is_in_word_list(object.kind, "VIEW FUNCTION");
  };
  return std::ranges::any_of(shard_plan_.objects, may_read_tables) ||
         std::ranges::any_of(shard_plan_.tables, is_new_definition);
}

void ShardRestorer::rename_old_tables(bool allows_replace) {
  std::vector<std::pair<std::string, std::string>> name_pairs;
  for (const StagedTable& table : shard_plan_.tables)
    name_pairs.emplace_back(table.name, table.get_replaced_name());
  rename_tables(name_pairs);
  for (const auto& [table_name, replaced_name] : name_pairs) {
    if (allows_replace || !has_rows(connection_, replaced_name)) continue;
    throw NonRetryableError(
        "{}: table {} was written to during the restore. Pass --replace to overwrite its rows",
        connection_.get_endpoint().url.get_address(), table_name);
  }
}

void ShardRestorer::restore_old_tables() {
  std::vector<std::pair<std::string, std::string>> name_pairs;
  for (const StagedTable& table : shard_plan_.tables)
    name_pairs.emplace_back(table.get_replaced_name(), table.name);
  rename_tables(name_pairs);
}

void ShardRestorer::mark_committed() {
  connection_.execute(
      std::format("UPDATE {} SET decided = TRUE WHERE block = 0", kRestoreStateTable));
  is_committed_ = true;
}

// After the commit, clients must get their tables even if an object cannot be created, so a server
// error is recorded in `creation_errors_` instead of being thrown.
void ShardRestorer::run_and_record_error(const std::string& description,
                                         const std::function<void()>& action) {
  try {
    action();
  } catch (const mysql::QueryError& error) {
    creation_errors_.insert(std::format("the {} was not created: {}", description, error.what()));
  }
}

void ShardRestorer::add_constraints(const StagedTable& table, bool is_staged) {
  const std::string table_name = is_staged ? table.get_staging_name() : table.name;
  std::vector<mysql::Constraint> expected_constraints = get_renamed_constraints(table, table_name);
  if (expected_constraints.empty()) return;
  const auto existing_constraints =
      mysql::TableDdl::parse(read_create_table_sql(connection_, {"", table_name})).constraints;
  for (mysql::Constraint& constraint : expected_constraints) {
    if (std::ranges::contains(existing_constraints, constraint.name, &mysql::Constraint::name))
      continue;
    const StagedTable* parent_table = shard_plan_.find_table(constraint.parent_table.to_string());
    if (is_staged && parent_table != nullptr)
      constraint.parent_table.table = parent_table->get_staging_name();
    run_and_record_error(std::format("constraint {} of {}", constraint.name, table.name), [&] {
      connection_.execute(
          std::format("ALTER TABLE {} ADD {}", quote_identifier(table_name), constraint.to_sql()),
          {mysql::kFullTableTimeout});
    });
  }
}

void ShardRestorer::activate_staging_tables() {
  const bool is_staged = !shard_plan_.tables.empty() &&
                         has_table(connection_, shard_plan_.tables[0].get_staging_name());
  const bool has_name_conflicts =
      std::ranges::any_of(shard_plan_.objects, &SchemaObject::is_trigger) ||
      std::ranges::any_of(shard_plan_.tables,
                          [](auto& table) { return table.definition.contains("CONSTRAINT"); });
  if (has_name_conflicts) drop_replaced_tables();
  for (const StagedTable& table : shard_plan_.tables) add_constraints(table, is_staged);

  const auto existing_objects =
      shard_plan_.objects.empty() ? std::vector<SchemaObject>() : list_schema_objects(connection_);
  std::vector<std::pair<std::string, std::string>> name_pairs;
  for (const StagedTable& table : shard_plan_.tables)
    name_pairs.emplace_back(table.get_staging_name(), table.name);
  for (SchemaObject object : shard_plan_.objects) {
    if (!is_routine(object) && !object.is_trigger()) continue;
    if (object.is_trigger() && is_staged)
      object.table = shard_plan_.find_table(object.table)->get_staging_name();
    run_and_record_error(object.get_label(), [&] {
      const bool is_existing =
          std::ranges::contains(existing_objects, object.get_label(), &SchemaObject::get_label);
      if (is_existing && object.is_trigger() && !is_staged) return;
      drop_object(connection_, object);
      create_object(connection_, object);
    });
  }
  rename_tables(name_pairs);
}

void ShardRestorer::drop_replaced_tables() {
  if (shard_plan_.tables.empty()) return;
  connection_.execute("DROP TABLE IF EXISTS " +
                          join_strings(shard_plan_.tables, ", ", &StagedTable::get_replaced_name),
                      {mysql::kFullTableTimeout});
}

void ShardRestorer::finish_restore() {
  connection_.execute("SET SESSION lock_wait_timeout = 10");
  drop_replaced_tables();
  std::vector<SchemaObject> pending_objects = shard_plan_.objects;
  std::erase_if(pending_objects,
                [](auto& object) { return is_routine(object) || object.is_trigger(); });
  for (const SchemaObject& object : pending_objects)
    run_and_record_error(object.get_label(), [&] { drop_object(connection_, object); });
  // A view may depend on another view, so creation is repeated until a pass makes no progress.
  auto try_create_object = [&](const SchemaObject& object) {
    try {
      create_object(connection_, object);
      return true;
    } catch (const mysql::QueryError&) {
      return false;
    }
  };
  while (std::erase_if(pending_objects, try_create_object) > 0) continue;
  for (const SchemaObject& object : pending_objects)
    run_and_record_error(object.get_label(), [&] { create_object(connection_, object); });
}

// The state table sorts first and is dropped before the staging tables, so it never records blocks
// whose rows no longer exist.
void ShardRestorer::drop_restore_state() {
  std::set<std::string> object_kinds;
  for (const SchemaObject& object : shard_plan_.objects) {
    if (is_committed_ || !object_kinds.insert(object.kind).second) continue;
    try {
      drop_object(connection_, {object.kind, std::string(kTestObjectName)});
    } catch (const mysql::QueryError&) {
      continue;  // An account that cannot drop the test object cannot have created it.
    }
  }
  mysql::QueryResult result = connection_.execute(std::format(
      "SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND"
      " LEFT(TABLE_NAME, {}) = '{}'",
      kRestoreStateTable.size(), kRestoreStateTable));
  std::ranges::sort(result.rows);
  connection_.execute(kSetLongLockTimeout);
  for (const mysql::Row& row : result.rows) {
    connection_.execute("DROP TABLE IF EXISTS " + quote_identifier(row.front().value_or("")),
                        {mysql::kFullTableTimeout});
  }
  connection_.execute(kSetShortLockTimeout);
  has_plan_ = is_committed_ = false;
  shard_plan_ = {};
}

}  // namespace shunt::sharding::backup
