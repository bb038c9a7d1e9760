#include "clickhouse/job/status.h"

#include <algorithm>
#include <format>
#include <mutex>

#include "base/json.h"
#include "base/terminal.h"
#include "base/units.h"
#include "clickhouse/job/swap_coordinator.h"
#include "clickhouse/planner/balance.h"

namespace shunt::clickhouse {
namespace {

using nlohmann::json;

// Returns a warning for each staging table of clickhouse-reshard that contains parts. That tool
// moves parts out of the user's table, and leaves them in those tables if it crashes.
std::vector<std::string> find_orphaned_parts(const Table& table) {
  std::set<std::string> warnings;
  std::mutex mutex;
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    std::string reshard_table_condition =
        std::format("database = {} AND position(table, '_tmprshrd') > 0",
                    quote_literal(table.local_name.database));
    std::string parts_sql =
        "SELECT table FROM system.parts WHERE active AND rows > 0 AND " + reshard_table_condition;
    if (node.get_dialect().supports_part_commands()) {
      parts_sql +=
          " UNION ALL SELECT table FROM system.detached_parts WHERE " + reshard_table_condition;
    }
    node.query_rows(
        std::format("SELECT table, count() FROM ({}) GROUP BY table", parts_sql), [&](Row row) {
          std::string table_name = row.read_string();
          std::lock_guard lock(mutex);
          warnings.insert(
              std::format("clickhouse-reshard left {} in {}.{} on {}. Query results may be missing "
                          "those rows; shunt does not modify them.",
                          format_plural(row.read_uint64(), "part"), table.local_name.database,
                          table_name, node.get_name()));
        });
  });
  return {warnings.begin(), warnings.end()};
}

uint64_t count_misplaced_rows(const PartInventory& inventory, ShardNumber shard) {
  const auto& placements = inventory.get_placements()[shard.get_index()];
  uint64_t row_count = 0;
  for (const Part& part : inventory.get_parts_by_shard()[shard.get_index()]) {
    if (auto it = placements.find(part.name); it != placements.end())
      row_count += it->second.misplaced_row_count;
  }
  return row_count;
}

}  // namespace

std::string format_report_header(const Table& table) {
  return std::format("{} over {} on cluster {}, {}\n", table.distributed_table.name.to_string(),
                     table.local_name.to_string(), table.cluster->get_name(),
                     table.distributed_table.sharding_key.empty()
                         ? "no sharding key"
                         : "sharded by " + table.distributed_table.sharding_key);
}

std::string format_skew(double size_bytes, double target_bytes) {
  if (target_bytes > 0) return std::format("{:+.1f}%", 100 * (size_bytes / target_bytes - 1));
  return size_bytes > 0 ? "no share" : "";
}

std::vector<std::string> collect_warnings(const Table& table, const MoveStrategy& strategy) {
  auto warnings = strategy.get_warnings(table);
  warnings.append_range(find_orphaned_parts(table));
  return warnings;
}

job::JobReport describe_status(const Table& table) {
  PartInventory inventory(table, {});
  inventory.refresh_parts();
  const PartsByShard& parts_by_shard = inventory.get_parts_by_shard();
  const auto target_sizes = compute_weighted_targets(parts_by_shard, table.cluster->get_weights());
  const bool has_sharding_key = table.placement == Table::Placement::kKey;
  double max_bytes = 1;
  for (const Parts& parts : parts_by_shard)
    max_bytes = std::max(max_bytes, static_cast<double>(get_total_bytes(parts)));

  std::vector<std::vector<std::string>> table_rows = {{"shard", "nodes", "weight", "parts", "rows",
                                                       "bytes", "skew",
                                                       has_sharding_key ? "misplaced" : ""}};
  json shards_json = json::array();
  for (const Shard& shard : table.cluster->get_shards()) {
    const Parts& parts = parts_by_shard[shard.number.get_index()];
    const auto size_bytes = static_cast<double>(get_total_bytes(parts));
    const double target_bytes = target_sizes[shard.number.get_index()];
    const uint64_t misplaced_row_count = count_misplaced_rows(inventory, shard.number);
    std::vector<std::string> node_addresses;
    for (const Node* node : shard.replicas) node_addresses.push_back(node->address);
    table_rows.push_back({std::to_string(shard.number.value), join_strings(node_addresses, ","),
                          std::to_string(shard.weight), format_count(parts.size()),
                          format_count(get_total_rows(parts)), format_bytes(get_total_bytes(parts)),
                          format_skew(size_bytes, target_bytes),
                          has_sharding_key ? format_count(misplaced_row_count) : "",
                          format_progress_bar(size_bytes / max_bytes, 24, stdout)});
    shards_json.push_back(
        {{"shard", shard.number.value},
         {"nodes", node_addresses},
         {"weight", shard.weight},
         {"parts", parts.size()},
         {"rows", get_total_rows(parts)},
         {"bytes", get_total_bytes(parts)},
         {"skew", target_bytes > 0 ? json(size_bytes / target_bytes - 1) : json()},
         {"misplaced_rows", has_sharding_key ? json(misplaced_row_count) : json()}});
  }

  auto notes = find_orphaned_parts(table);
  for (const Node* node : table.get_nodes()) {
    if (!table.local_tables[node->index])
      notes.push_back(std::format("The table does not exist on {}.", node->get_name()));
  }
  if (SwapCoordinator::has_leftover_state(table)) {
    notes.emplace_back(
        "A job is running on this table, or has crashed; run `shunt clickhouse repair` for "
        "details.");
  }
  return {format_report_header(table) + "\n" + format_table(table_rows, "rlrrrrrrl") +
              join_strings(notes, "", [](const std::string& note) { return "\n" + note + "\n"; }),
          to_display_json({{"table", table.distributed_table.name.to_string()},
                           {"key", table.distributed_table.sharding_key},
                           {"shards", shards_json},
                           {"notes", notes}})};
}

job::JobReport describe_leftover_state(const Table& table) {
  std::vector<std::string> recovery_actions;
  if (SwapCoordinator::has_leftover_state(table)) {
    const FencingSessions unopened_sessions(table);
    SwapStateStore state_store(table, unopened_sessions,
                               std::string(SwapStateStore::kDefaultViewPrefix));
    state_store.load_state();
    const SwapState& swap_state = state_store.get_state();
    if (swap_state.is_in_progress()) {
      recovery_actions.push_back(std::format(
          "{} a swap on {}", swap_state.phase == SwapState::Phase::kCommitted ? "finish" : "undo",
          format_plural(swap_state.shard_changes.size(), "shard")));
    }
    if (!swap_state.saved_merge_settings.empty())
      recovery_actions.push_back("unblock merges on " +
                                 format_plural(swap_state.saved_merge_settings.size(), "node"));
    recovery_actions.push_back("clear the guard and drop the staging database " +
                               table.staging_database);
  }
  return {format_report_header(table) + (recovery_actions.empty()
                                             ? "The table has no leftover job state.\n"
                                             : "A job is running on the table, or has crashed. If "
                                               "it has crashed, shunt will first\n  - " +
                                                   join_strings(recovery_actions, "\n  - ") + "\n"),
          to_display_json(
              {{"table", table.distributed_table.name.to_string()}, {"settle", recovery_actions}})};
}

job::JobReport combine_reports(const std::vector<job::JobReport>& reports) {
  return {join_strings(reports, "\n", &job::JobReport::text),
          "{\"tables\":[" + join_strings(reports, ",", &job::JobReport::json) + "]}"};
}

}  // namespace shunt::clickhouse
