#include "sharding/reshard/preview.h"

#include <format>

#include "base/json.h"
#include "base/strings.h"
#include "base/terminal.h"
#include "base/units.h"
#include "sharding/reshard/new_shard_tables.h"

namespace shunt::sharding {
namespace {

std::string format_headline(const ReshardState& state, uint64_t version) {
  const MapDiff& map_diff = state.map_diff;
  if (state.has_cut_over()) {
    return std::format(
        "Version {} is live. These rows are still to be deleted from their old shards.", version);
  }
  if (state.is_rolling_back)
    return std::format("Version {} stays live. The copies of these rows would be deleted.",
                       version);
  if (state.active_metadata && version == state.old_version)
    return std::format("This map is live already, as version {}.", version);
  const std::string initial_map_note =
      state.active_metadata || version == 1
          ? ""
          : std::format("No map is live. Version 1 would have all rows on shard {}.\n",
                        map_diff.old_map.get_metadata_shard());
  return std::format("{}This map would become version {}, on {}.{}", initial_map_note, version,
                     format_shard_list(map_diff.new_map.get_shard_ids()),
                     state.is_in_progress() ? " The reshard is in progress." : "");
}

}  // namespace

job::JobReport describe_plan(const ReshardState& state, ShardConnections& connections,
                             const std::vector<RowMove>& row_moves,
                             const std::vector<uint64_t>& row_counts,
                             const ShardJobMonitor& job_monitor) {
  const MapDiff& map_diff = state.map_diff;
  const bool is_map_unchanged = map_diff.old_map.to_json() == map_diff.new_map.to_json() ||
                                (state.is_rolling_back && !state.has_cut_over());
  const uint64_t version = state.old_version + (is_map_unchanged ? 0 : 1);
  std::string report_text = format_headline(state, version) + "\n";
  std::vector<std::vector<std::string>> report_rows{{"table", "from", "to", "rows", ""}};
  auto moves_json = nlohmann::json::array();
  for (size_t i = 0; i < row_moves.size(); ++i) {
    const auto& [table_name, source_shard, target_shard] = row_moves[i];
    report_rows.push_back(
        {table_name, format_shard_list({source_shard}), format_shard_list({target_shard}),
         format_count(row_counts[i]),
         map_diff.new_map.shared_tables.contains(table_name) ? "shared, so only copied" : ""});
    moves_json.push_back({{"table", table_name},
                          {"from", source_shard},
                          {"to", target_shard},
                          {"rows", row_counts[i]}});
  }
  report_text +=
      row_moves.empty() ? "No row moves.\n" : "\n" + format_table(report_rows, "lllrl") + "\n";
  for (ShardId shard : connections.get_shard_ids()) {
    const std::vector<std::string> missing_table_names =
        list_missing_tables(connections, map_diff, shard);
    if (!missing_table_names.empty() && !is_map_unchanged) {
      report_text +=
          std::format("Shard {} gets the tables {}, but no views, routines or accounts.\n", shard,
                      join_strings(missing_table_names, ", "));
    }
    if (map_diff.new_map.shards.contains(shard) || is_map_unchanged) continue;
    report_text += std::format(
        "Shard {} leaves the map, and keeps the rows of its unsharded tables.\n", shard);
  }
  if (!row_moves.empty() && !is_map_unchanged && !state.has_cut_over()) {
    report_text +=
        "Triggers on the old shards capture changes while the rows are copied and verified. After "
        "the cutover\nthey reject writes to the moved keys, and the old rows are deleted.\n";
  }
  report_text += job_monitor.describe_throttling();
  return {report_text,
          to_display_json({{"state", "planned"},
                           {"version", version},
                           {"tables", map_diff.old_map.get_changed_tables(map_diff.new_map)},
                           {"moves", moves_json}})};
}

}  // namespace shunt::sharding
