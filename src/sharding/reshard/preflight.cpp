#include "sharding/reshard/preflight.h"

#include <format>

#include "base/strings.h"
#include "mysql/chunking/chunk_key.h"
#include "mysql/schema/dependencies.h"
#include "sharding/metadata/consistency_check.h"
#include "sharding/metadata/xa_log.h"
#include "sharding/reshard/table_replicator.h"

namespace shunt::sharding {
namespace {

class PreconditionChecker {
 public:
  PreconditionChecker(ShardConnections& connections, const MapDiff& map_diff)
      : connections_(connections), map_diff_(map_diff) {}

  void check_changed_tables(const Catalog& new_catalog) {
    for (const std::string& table : map_diff_.old_map.get_changed_tables(map_diff_.new_map)) {
      const MappedTable* mapped_table = new_catalog.find_table({"", table});
      if (mapped_table == nullptr) continue;
      if (!mapped_table->routing_error.empty())
        add_error("table {}: {}", table, mapped_table->routing_error);
      const std::string reference_schema = read_schema_or_empty(
          *connections_.get_pool(map_diff_.old_map.get_metadata_shard()).acquire_connection(),
          table);
      for (ShardId shard : connections_.get_shard_ids()) {
        const bool is_new_shard = !map_diff_.old_map.shards.contains(shard);
        const std::string schema =
            read_schema_or_empty(*connections_.get_pool(shard).acquire_connection(), table);
        if (schema != reference_schema && !(is_new_shard && schema.empty())) {
          add_error(
              "table {} is missing or defined differently on shard {} and on shard {}; make the "
              "definitions identical",
              table, shard, map_diff_.old_map.get_metadata_shard());
        } else if (is_new_shard &&
                   has_rows(*connections_.get_pool(shard).acquire_connection(), table) &&
                   !is_identical_shared_table(*mapped_table, shard)) {
          add_error("table {} is not empty on the new shard {}; delete its rows there", table,
                    shard);
        }
      }
    }
  }

  void check_row_move(const RowMove& row_move) {
    if (checked_tables_.insert(row_move.table).second)
      check_table_definition(*connections_.find_table(row_move.source_shard, row_move.table));
    for (ShardId shard : {row_move.source_shard, row_move.target_shard}) {
      if (checked_shards_.insert(shard).second) check_trigger_privilege(shard);
      if (connections_.get_server_info(shard).has_statement_binlog &&
          connections_.get_pool(shard).execute("SELECT @@binlog_format").get_string() ==
              "STATEMENT") {
        add_error("shard {} has binlog_format = STATEMENT; moving rows needs ROW or MIXED", shard);
      }
      check_triggers_and_foreign_keys(shard, row_move.table);
    }
    if (map_diff_.old_map.shards.contains(row_move.target_shard) &&
        has_rows(*connections_.get_pool(row_move.target_shard).acquire_connection(), row_move.table,
                 map_diff_.build_row_filter(row_move))) {
      add_error(
          "table {}: shard {} holds rows that the active map assigns to shard {}; run `shunt "
          "shards "
          "check` for details",
          row_move.table, row_move.target_shard, row_move.source_shard);
    }
  }

  void throw_if_errors() const {
    if (!errors_.empty())
      throw PreconditionError("the shard map cannot be applied:\n  {}",
                              join_strings(errors_, "\n  "));
  }

 private:
  template <typename... Args>
  void add_error(std::format_string<Args...> format, Args&&... args) {
    errors_.insert(std::format(format, std::forward<Args>(args)...));
  }

  bool is_identical_shared_table(const MappedTable& table, ShardId shard) {
    auto query_checksum = [&](ShardId queried_shard) {
      return connections_.get_pool(queried_shard)
          .execute("CHECKSUM TABLE " + mysql::quote_identifier(table.name))
          .get_string(0, 1);
    };
    return table.rule == nullptr &&
           query_checksum(shard) == query_checksum(map_diff_.old_map.get_metadata_shard());
  }

  void check_table_definition(const mysql::Table& table) {
    const std::string& table_name = table.name.table;
    const auto keys = mysql::ChunkKey::list_candidates(table);
    if (table.get_primary_key() == nullptr) {
      add_error("table {} has no primary key, which change capture requires; add one", table_name);
    } else if (keys.empty() || !keys.front().is_unique || keys.front().index_name != "PRIMARY") {
      add_error(
          "the primary key of table {} has a prefix column, mixed sort directions or an unordered "
          "column type, so it cannot be used for chunking; change the key",
          table_name);
    }
    for (const mysql::Column& column : table.columns) {
      if (!is_in_word_list(column.type, "enum set") || !column.full_type.contains("?") ||
          map_diff_.old_map.get_shard_ids() == map_diff_.new_map.get_shard_ids())
        continue;
      add_error(
          "column {}.{} is an ENUM or SET whose definition contains '?'. The server prints 4-byte "
          "characters as '?', so the column could get "
          "different values on a new shard; convert it to VARCHAR",
          table_name, column.name);
    }
    if (!table.supports_transactions() || table.is_system_versioned) {
      add_error(
          "table {}: only the rows of InnoDB tables without system versioning can be moved; "
          "convert the table",
          table_name);
    }
  }

  void check_triggers_and_foreign_keys(ShardId shard, const std::string& table) {
    mysql::ConnectionPool& pool = connections_.get_pool(shard);
    for (const mysql::Trigger& trigger :
         read_triggers(pool, connections_.get_qualified_name(shard, table))) {
      if (trigger.name.starts_with(kInternalPrefix) || trigger.event == "UPDATE") continue;
      add_error(
          "table {}: its trigger {} would fire when moved rows are inserted or deleted; drop it "
          "for the duration of the reshard",
          table, trigger.name);
    }
    const mysql::QueryResult cascading_keys = pool.execute(
        "SELECT CONSTRAINT_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE NOT ("
        "DELETE_RULE IN ('RESTRICT', 'NO ACTION') AND UPDATE_RULE IN ('RESTRICT', 'NO ACTION')) "
        "AND " +
        mysql::build_table_filter(connections_.get_qualified_name(shard, table),
                                  "CONSTRAINT_SCHEMA"));
    for (const mysql::Row& row : cascading_keys.rows) {
      add_error(
          "table {}: its foreign key {} cascades changes without firing triggers; change it to "
          "RESTRICT for the duration of the reshard",
          table, *row.front());
    }
  }

  // The server checks the privilege to create a trigger before it resolves the table, so CREATE
  // TRIGGER on a nonexistent table tests the privilege without side effects.
  void check_trigger_privilege(ShardId shard) try {
    connections_.get_pool(shard).execute(
        std::format("CREATE TRIGGER {0}probe AFTER INSERT ON {0}{1} FOR EACH ROW DO 0",
                    kInternalPrefix, generate_random_token()));
  } catch (const mysql::QueryError& error) {
    if (error.get_error_code() == mysql::kErrorNoSuchTable) return;
    add_error(
        "shard {} cannot capture changes because CREATE TRIGGER failed. Grant TRIGGER and, if the "
        "binary log is enabled, run SET GLOBAL "
        "log_bin_trust_function_creators = 1: {}",
        shard, error.what());
  }

  ShardConnections& connections_;
  const MapDiff& map_diff_;
  std::set<std::string> checked_tables_;
  std::set<ShardId> checked_shards_;
  std::set<std::string> errors_;
};

}  // namespace

std::vector<RowMove> find_row_moves(ShardConnections& connections, const MapDiff& map_diff) {
  const Catalog old_catalog(
      std::make_shared<ShardMap>(map_diff.old_map),
      &*connections.get_pool(map_diff.old_map.get_metadata_shard()).acquire_connection());
  std::vector<RowMove> row_moves = map_diff.compute_row_moves([&](const std::string& table) {
    return Decimal::from_power_of_ten(
        -std::min(old_catalog.find_table({"", table})->key.scale, Decimal::kScale));
  });
  std::erase_if(row_moves, [&](const RowMove& row_move) {
    return !connections.find_table(row_move.source_shard, row_move.table);
  });
  return row_moves;
}

void check_reshard_preconditions(ShardConnections& connections, const MapDiff& map_diff,
                                 const Catalog& new_catalog,
                                 const std::vector<RowMove>& row_moves) {
  PreconditionChecker checker(connections, map_diff);
  checker.check_changed_tables(new_catalog);
  checker.throw_if_errors();
  for (const RowMove& row_move : row_moves) checker.check_row_move(row_move);
  checker.throw_if_errors();
  for (const RowMove& row_move : row_moves) {
    check_json_is_copyable(*connections.get_pool(row_move.source_shard).acquire_connection(),
                           *connections.find_table(row_move.source_shard, row_move.table),
                           map_diff.build_row_filter(row_move));
  }
  for (ShardId shard : connections.get_shard_ids())
    list_prepared_xids(*connections.get_pool(shard).acquire_connection(), "", shard);
}

void check_reclassified_tables(AdminClient& admin_client, const MapDiff& map_diff,
                               const Catalog& new_catalog) {
  std::vector<std::string> tables = map_diff.get_reclassified_tables();
  std::erase_if(tables, [&](const std::string& table) {
    if (new_catalog.find_table({"", table}) != nullptr) return false;
    for (ShardId shard : map_diff.old_map.get_shard_ids()) {
      if (!map_diff.old_map.rules.contains(table) ||
          !has_rows(admin_client.get_connection(shard), table))
        continue;
      throw PreconditionError(
          "table {} has rows on shard {} and would no longer be sharded; keep it in the map or "
          "empty it",
          table, shard);
    }
    return true;
  });
  require_consistent_tables(admin_client, new_catalog, tables);
}

}  // namespace shunt::sharding
