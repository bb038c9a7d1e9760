#include "sharding/backup/restore_conflicts.h"

#include "base/strings.h"
#include "mysql/schema/table_ddl.h"
#include "sharding/metadata/table_ddl.h"

namespace shunt::sharding::backup {
namespace {

// Throws PreconditionError if a table that is not restored has a conflicting foreign key. A foreign
// key follows its parent table when that is renamed, and its name must be unique in the database.
void check_foreign_keys(mysql::Connection& connection, const ShardRestorePlan& shard_plan) {
  std::set<std::string> dumped_key_names;
  for (const StagedTable& table : shard_plan.tables) {
    for (const mysql::Constraint& constraint :
         mysql::TableDdl::parse(table.definition).constraints) {
      if (constraint.is_foreign_key()) dumped_key_names.insert(constraint.name);
    }
  }
  const mysql::QueryResult foreign_keys = connection.execute(
      "SELECT CONSTRAINT_NAME, IF(CONSTRAINT_SCHEMA = DATABASE(), TABLE_NAME, CONCAT("
      "CONSTRAINT_SCHEMA, '.', TABLE_NAME)), IF(UNIQUE_CONSTRAINT_SCHEMA = DATABASE(),"
      " REFERENCED_TABLE_NAME, ''), CONSTRAINT_SCHEMA = DATABASE() FROM"
      " information_schema.REFERENTIAL_CONSTRAINTS WHERE DATABASE() IN (CONSTRAINT_SCHEMA,"
      " UNIQUE_CONSTRAINT_SCHEMA)");
  for (size_t i = 0; i < foreign_keys.rows.size(); ++i) {
    const std::string key_name = foreign_keys.get_string(i, 0);
    const std::string child_table = foreign_keys.get_string(i, 1);
    const std::string parent_table = foreign_keys.get_string(i, 2);
    if (shard_plan.find_table(child_table) != nullptr || child_table.starts_with("_shunt_restore"))
      continue;
    if (shard_plan.find_table(parent_table) != nullptr && has_table(connection, parent_table)) {
      throw PreconditionError(
          "{}: table {} is not restored, but its foreign key {} references the restored table {}. "
          "Restore both tables, or "
          "drop the foreign key first",
          connection.get_endpoint().url.get_address(), child_table, key_name, parent_table);
    }
    if (foreign_keys.get_uint64(i, 3) == 1 && dumped_key_names.contains(key_name)) {
      throw PreconditionError(
          "{}: table {} has a foreign key named {}, as does a table in the dump; rename the "
          "existing foreign key",
          connection.get_endpoint().url.get_address(), child_table, key_name);
    }
  }
}

void add_overwritten_objects(mysql::Connection& connection, const ShardRestorePlan& shard_plan,
                             std::vector<std::string>& overwritten_items) {
  for (SchemaObject& existing_object : list_schema_objects(connection)) {
    const auto dumped_object = std::ranges::find(shard_plan.objects, existing_object.get_label(),
                                                 &SchemaObject::get_label);
    const bool is_on_replaced_table =
        existing_object.is_trigger() && shard_plan.find_table(existing_object.table) != nullptr;
    if (dumped_object == shard_plan.objects.end()) {
      if (is_on_replaced_table) overwritten_items.push_back("the " + existing_object.get_label());
      continue;
    }
    if (existing_object.is_trigger() && !is_on_replaced_table) {
      throw PreconditionError(
          "{}: table {} has a {}, and a table in the dump has a trigger of the same name; rename "
          "the existing trigger",
          connection.get_endpoint().url.get_address(), existing_object.table,
          existing_object.get_label());
    }
    read_object_definition(connection, existing_object);
    if (existing_object.body != dumped_object->body ||
        existing_object.timing != dumped_object->timing) {
      overwritten_items.push_back("the text of the " + existing_object.get_label());
    }
  }
}

}  // namespace

void remove_existing_optional_items(mysql::Connection& connection,
                                    const std::set<std::string>& optional_items,
                                    ShardRestorePlan& shard_plan) {
  std::erase_if(shard_plan.tables, [&](const StagedTable& table) {
    return optional_items.contains(table.name) && has_table(connection, table.name);
  });
  const std::vector<SchemaObject> existing_objects = list_schema_objects(connection);
  std::erase_if(shard_plan.objects, [&](const SchemaObject& object) {
    if (object.is_trigger()) return shard_plan.find_table(object.table) == nullptr;
    return optional_items.contains(object.get_label()) &&
           std::ranges::contains(existing_objects, object.get_label(), &SchemaObject::get_label);
  });
}

std::vector<std::string> list_overwritten_items(mysql::Connection& connection,
                                                const ShardRestorePlan& shard_plan) {
  std::vector<std::string> overwritten_items;
  if (shard_plan.tables.empty() && shard_plan.objects.empty()) return overwritten_items;
  auto make_type_conflict_error = [&](const std::string& name) {
    return PreconditionError(
        "{}: {} is a table on the server and a view in the dump, or vice versa; drop it first",
        connection.get_endpoint().url.get_address(), name);
  };
  bool replaces_table = false;
  for (const StagedTable& table : shard_plan.tables) {
    const std::string schema = read_schema_or_empty(connection, table.name);
    if (schema.empty()) continue;
    if (!schema.starts_with("CREATE TABLE")) throw make_type_conflict_error(table.name);
    replaces_table = true;
    if (has_rows(connection, table.name)) {
      overwritten_items.push_back("the rows of " + table.name);
    } else if (schema != table.definition) {
      overwritten_items.push_back("the definition of " + table.name);
    }
  }
  for (const SchemaObject& object : shard_plan.objects) {
    if (object.kind != "VIEW") continue;
    if (read_schema_or_empty(connection, object.name).starts_with("CREATE TABLE"))
      throw make_type_conflict_error(object.name);
  }
  // Without the TRIGGER privilege, the triggers of a replaced table would be hidden and dropped
  // silently.
  if (replaces_table) require_privileges(connection, "TRIGGER");
  check_foreign_keys(connection, shard_plan);
  add_overwritten_objects(connection, shard_plan, overwritten_items);
  return overwritten_items;
}

}  // namespace shunt::sharding::backup
