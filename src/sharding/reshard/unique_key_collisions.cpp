#include <algorithm>
#include <format>

#include "base/strings.h"
#include "sharding/metadata/table_ddl.h"
#include "sharding/reshard/in_predicate.h"
#include "sharding/reshard/preflight.h"

namespace shunt::sharding {
namespace {

// The rows of a table on `shard` that match the SQL condition `filter`.
struct ShardRowSet {
  ShardId shard{};
  std::string filter;
};

// Returns true if `index` contains the old map's sharding key, or if `table` was not sharded. Rows
// with equal sharding keys are on the same source shard, which already enforces their uniqueness.
bool includes_sharding_key(const mysql::Index& index, const MapDiff& map_diff,
                           const std::string& table) {
  const auto old_rule = map_diff.old_map.rules.find(table);
  return old_rule == map_diff.old_map.rules.end() ||
         std::ranges::any_of(index.columns, [&](auto& column) {
           return mysql::is_same_identifier(column, old_rule->second.column);
         });
}

// Throws PreconditionError if `first_rows` and `second_rows` have a value of `index` in common.
void check_no_duplicate_keys(ShardConnections& connections, const mysql::Table& table,
                             const mysql::Index& index, const ShardRowSet& first_rows,
                             const ShardRowSet& second_rows, ShardId target_shard) {
  std::vector<mysql::Column> columns;
  for (const std::string& column_name : index.columns)
    columns.push_back(*table.find_column(column_name));
  std::vector<mysql::Row> key_values;
  auto check_key_batch = [&] {
    if (key_values.empty()) return;
    const mysql::QueryResult duplicate_result =
        connections.get_pool(second_rows.shard)
            .execute(std::format("SELECT {} FROM {} WHERE {} AND {} LIMIT 1",
                                 join_strings(index.columns, ", ", mysql::quote_identifier),
                                 table.name.to_sql(), build_in_predicate(columns, key_values),
                                 second_rows.filter));
    key_values.clear();
    if (duplicate_result.rows.empty()) return;
    throw PreconditionError(
        "table {}: shards {} and {} each have a row with ({}) = ({}), and both would be on shard "
        "{}, "
        "which violates the unique key {}; change the value in one of the rows",
        table.name.table, first_rows.shard, second_rows.shard, join_strings(index.columns, ", "),
        join_strings(duplicate_result.rows.front(), ", ", [](auto& value) { return *value; }),
        target_shard, index.name);
  };
  connections.get_pool(first_rows.shard)
      .acquire_connection()
      ->stream_rows(std::format("SELECT {} FROM {} WHERE {}", build_select_list(columns),
                                table.name.to_sql(), first_rows.filter),
                    [&](mysql::Connection::Fields fields) {
                      key_values.emplace_back(fields.begin(), fields.end());
                      if (key_values.size() == kMaxRowsPerStatement) check_key_batch();
                    },
                    {mysql::kFullTableTimeout});
  check_key_batch();
}

}  // namespace

// Rows that will move off the target shard are compared too, because they are still stored there
// while the incoming rows are copied.
void check_unique_key_collisions(ShardConnections& connections, const MapDiff& map_diff,
                                 const std::vector<RowMove>& row_moves) {
  std::map<std::pair<std::string, ShardId>, std::vector<ShardRowSet>> row_sets_by_target;
  for (const RowMove& row_move : row_moves) {
    if (map_diff.new_map.shared_tables.contains(row_move.table)) continue;
    const auto [it, is_first_move] =
        row_sets_by_target.try_emplace({row_move.table, row_move.target_shard});
    std::vector<ShardRowSet>& row_sets = it->second;
    if (is_first_move &&
        has_rows(*connections.get_pool(row_move.target_shard).acquire_connection(), row_move.table))
      row_sets.push_back({row_move.target_shard, "TRUE"});
    const ShardRowSet incoming_rows{row_move.source_shard, map_diff.build_row_filter(row_move)};
    const mysql::Table table = *connections.find_table(row_move.source_shard, row_move.table);
    for (const mysql::Index& index : table.indexes) {
      if (!index.is_unique || std::ranges::contains(index.columns, "") ||
          includes_sharding_key(index, map_diff, row_move.table)) {
        continue;
      }
      for (const ShardRowSet& existing_rows : row_sets)
        check_no_duplicate_keys(connections, table, index, incoming_rows, existing_rows,
                                row_move.target_shard);
    }
    row_sets.push_back(incoming_rows);
  }
}

}  // namespace shunt::sharding
