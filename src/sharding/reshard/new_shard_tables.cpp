#include "sharding/reshard/new_shard_tables.h"

#include <algorithm>

#include "base/parallel.h"
#include "base/strings.h"
#include "mysql/schema/table_ddl.h"
#include "sharding/metadata/table_ddl.h"

namespace shunt::sharding {
namespace {

std::vector<std::string> list_user_tables(ShardConnections& connections, ShardId shard) {
  std::vector<std::string> tables;
  for (const mysql::Row& row : connections.get_pool(shard).execute("SHOW FULL TABLES").rows) {
    if (row[1] != "VIEW" && !row[0]->starts_with(kInternalPrefix)) tables.push_back(*row[0]);
  }
  return tables;
}

// Removes the non-unique indexes from `table_ddl` and returns them. A table with foreign keys is
// left unchanged, because a foreign key needs its index when the table is created.
std::vector<std::string> extract_deferred_indexes(mysql::TableDdl& table_ddl) {
  if (table_ddl.has_foreign_keys()) return {};
  return table_ddl.extract_secondary_indexes();
}

}  // namespace

std::vector<std::string> list_missing_tables(ShardConnections& connections, const MapDiff& map_diff,
                                             ShardId shard) {
  if (map_diff.old_map.shards.contains(shard)) return {};
  std::vector<std::string> tables =
      list_user_tables(connections, map_diff.old_map.get_metadata_shard());
  const std::vector<std::string> existing_tables = list_user_tables(connections, shard);
  std::erase_if(tables, [&](const std::string& table) {
    return std::ranges::contains(existing_tables, table);
  });
  return tables;
}

void create_missing_tables(ShardConnections& connections, const MapDiff& map_diff,
                           const std::vector<RowMove>& row_moves) {
  for (ShardId shard : connections.get_shard_ids()) {
    for (const std::string& table : list_missing_tables(connections, map_diff, shard)) {
      auto source_session =
          connections.get_pool(map_diff.old_map.get_metadata_shard()).acquire_connection();
      const uint64_t next_auto_increment =
          mysql::parse_auto_increment(mysql::read_create_table_sql(*source_session, {"", table}))
              .value_or(0);
      mysql::TableDdl table_ddl =
          mysql::TableDdl::parse(read_schema_or_empty(*source_session, table));
      table_ddl.remove_inherited_collations();
      auto targets_table = [&](const RowMove& row_move) {
        return row_move.target_shard == shard && row_move.table == table;
      };
      if (std::ranges::any_of(row_moves, targets_table)) extract_deferred_indexes(table_ddl);
      connections.get_pool(shard).execute(
          table_ddl.build_create_sql({"", table}, next_auto_increment));
    }
  }
}

void add_deferred_indexes(ShardConnections& connections, const MapDiff& map_diff,
                          const std::vector<RowMove>& row_moves,
                          const std::stop_token& stop_token) {
  std::map<ShardId, std::set<std::string>> tables_by_new_shard;
  for (const RowMove& row_move : row_moves) {
    if (!map_diff.old_map.shards.contains(row_move.target_shard))
      tables_by_new_shard[row_move.target_shard].insert(row_move.table);
  }
  for_each_in_parallel(tables_by_new_shard, [&](const auto& entry) {
    mysql::ConnectionPool& pool = connections.get_pool(entry.first);
    for (const std::string& table : entry.second) {
      if (!has_table(*pool.acquire_connection(), table)) continue;
      auto table_ddl = mysql::TableDdl::parse(read_schema_or_empty(
          *connections.get_pool(map_diff.old_map.get_metadata_shard()).acquire_connection(),
          table));
      create_deferred_indexes(pool, table, extract_deferred_indexes(table_ddl), stop_token);
    }
  });
}

}  // namespace shunt::sharding
