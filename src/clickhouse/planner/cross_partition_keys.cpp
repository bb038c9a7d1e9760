#include "clickhouse/planner/cross_partition_keys.h"

#include <algorithm>
#include <atomic>
#include <format>
#include <ranges>

#include "base/parallel.h"
#include "base/units.h"

namespace shunt::clickhouse {
namespace {

constexpr size_t kMaxPartsPerCommit = 2000;

bool is_partition_determined_by_key(const Table& table) {
  std::set<std::string> sorting_expressions;
  for (const std::string& expression : table.get_sorting_expressions()) {
    auto tokens = tokenize_sql(expression);
    sorting_expressions.insert(tokens.size() == 1 ? tokens[0].get_value() : expression);
  }
  return sorting_expressions.contains(table.reference_table.partition_key) ||
         std::ranges::all_of(find_expression_refs(table.reference_table.partition_key).column_names,
                             [&](const auto& column_name) {
                               return sorting_expressions.contains(column_name) ||
                                      !std::ranges::contains(table.reference_table.columns,
                                                             column_name, &Column::name);
                             });
}

}  // namespace

bool has_cross_partition_keys(const Table& table, const std::vector<PartMoves>& units,
                              const std::stop_token& stop_token) {
  // With a random sharding key, the rows of one sorting key are already on several shards, so a
  // move cannot break a guarantee of FINAL.
  if (!table.collapses_rows() || table.placement == Table::Placement::kRandom ||
      is_partition_determined_by_key(table)) {
    return false;
  }
  std::set<ShardNumber> source_shards;
  for (const PartMoves& unit : units) {
    for (const PartMove& part_move : unit) {
      if (part_move.outgoing_bytes > 0) source_shards.insert(part_move.source_shard);
    }
  }
  const auto key_expressions = table.get_sorting_expressions();
  const std::string sql = std::format(
      "SELECT count() FROM {}{} HAVING min(_partition_id) != max(_partition_id) LIMIT 1",
      table.local_name.to_sql(),
      key_expressions.empty() ? "" : " GROUP BY " + join_strings(key_expressions, ", "));
  std::atomic<bool> is_found = false;
  for_each_in_parallel(source_shards, [&](ShardNumber source_shard) {
    const Node& node = table.cluster->get_shard(source_shard).get_primary_replica();
    if (node.query_uint64(
            sql, table.make_long_query_options("scan", QueryKind::kGroupByKey, stop_token)) > 0)
      is_found = true;
  });
  return is_found;
}

PartMoves merge_units(const Table& table, const MoveStrategy& strategy,
                      std::vector<PartMoves> units) {
  PartMoves merged_moves;
  size_t part_count = 0;
  for (PartMoves& unit : units) merged_moves.append_range(unit | std::views::as_rvalue);
  for (const PartMove& part_move : merged_moves) part_count += part_move.parts.size();
  std::string remediation;
  if (table.placement != Table::Placement::kKey) {
    remediation = "Add a sharding key to the Distributed table, then rebalance";
  } else if (!strategy.get_partition_patterns().empty()) {
    remediation = "Rebalance all partitions in one job";
  } else if (part_count > kMaxPartsPerCommit) {
    remediation = std::format(
        "All parts must move in one commit, which is limited to {} parts, but there are {}; merge "
        "parts with OPTIMIZE",
        format_count(kMaxPartsPerCommit), format_count(part_count));
  } else {
    return merged_moves;
  }
  throw PreconditionError(
      "table {} has rows with one sorting key in several partitions, and FINAL cannot collapse "
      "them across shards. {}",
      table.local_name.to_string(), remediation);
}

}  // namespace shunt::clickhouse
