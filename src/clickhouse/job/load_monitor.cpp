#include "clickhouse/job/load_monitor.h"

#include <algorithm>
#include <format>

#include "base/units.h"

namespace shunt::clickhouse {
namespace {

using Level = job::LoadStatus::Level;

NodeLoad read_node_load(const Table& table, const Node& node) {
  const std::string table_condition =
      std::format("database = {} AND table IN ({}, {})", quote_literal(table.local_name.database),
                  quote_literal(table.local_name.table),
                  quote_literal(get_offline_table_name(table.local_name).table));
  std::vector<std::pair<std::string_view, std::string>> metric_queries = {
      {"merges", "count()) FROM system.merges"},
      {"slots", "value) FROM system.metrics WHERE metric = 'BackgroundMergesAndMutationsPoolSize'"},
      {"parts",
       "max(n)) FROM (SELECT count() AS n FROM system.parts WHERE active AND rows > 0 AND " +
           table_condition + " GROUP BY partition_id)"},
      {"delay", "value) FROM system.merge_tree_settings WHERE name = 'parts_to_delay_insert'"}};
  if (table.is_replicated()) {
    const std::string replica_from_sql = ") FROM system.replicas WHERE " + table_condition;
    metric_queries.insert(metric_queries.end(),
                          {{"merges", "merges_in_queue" + replica_from_sql},
                           {"read_only", "is_readonly OR is_session_expired" + replica_from_sql},
                           {"lag", "absolute_delay" + replica_from_sql}});
  }
  std::map<std::string, uint64_t> metric_values;
  node.query_rows(join_strings(metric_queries, " UNION ALL ",
                               [](const auto& metric_query) {
                                 return std::format("SELECT '{}', toUInt64({}", metric_query.first,
                                                    metric_query.second);
                               }),
                  [&](Row row) {
                    uint64_t& value = metric_values[row.read_string()];
                    value = std::max(value, row.read_uint64());
                  },
                  {.step = "gauge", .timeout = std::chrono::seconds(15)});

  NodeLoad node_load{.node_name = node.get_name(),
                     .merge_count = metric_values["merges"],
                     .max_partition_part_count = metric_values["parts"],
                     .parts_to_delay_insert = metric_values["delay"],
                     .is_read_only = metric_values["read_only"] != 0,
                     .replication_lag = std::chrono::seconds(metric_values["lag"]),
                     .disk_space = read_disk_space(node, table.local_name)};
  if (metric_values["slots"] > 0) node_load.merge_slot_count = metric_values["slots"];
  const Settings& settings = table.reference_table.ddl.settings;
  if (auto setting_it = settings.find("parts_to_delay_insert"); setting_it != settings.end()) {
    node_load.parts_to_delay_insert =
        std::stoull(tokenize_sql(setting_it->second).front().get_value());
  }
  return node_load;
}

}  // namespace

uint64_t get_reserved_bytes(const DiskSpace& disk_space) {
  return std::min(disk_space.total_bytes / 20, 2 * kGiB);
}

job::LoadStatus evaluate_node_load(const NodeLoad& node_load, std::chrono::milliseconds max_lag) {
  auto make_status = [&](Level level, const std::string& description) {
    return job::LoadStatus{level, node_load.node_name + " " + description};
  };
  if (node_load.is_read_only) {
    return {Level::kPause, node_load.node_name + " is read-only: it has no Keeper session", true};
  }
  // Until a restarted replica has loaded its queue, it reports its lag relative to the Unix epoch.
  if (node_load.replication_lag > std::chrono::years(30)) {
    return make_status(Level::kPause, "has not loaded its replication queue since it started");
  }
  for (Level level : {Level::kPause, Level::kSlowDown}) {
    // Throttling starts at half of each limit.
    uint64_t limit_divisor = level == Level::kPause ? 1 : 2;
    if (node_load.replication_lag * limit_divisor > max_lag) {
      return make_status(level, std::format("lags {} behind its replicas",
                                            format_duration(node_load.replication_lag)));
    }
    if (node_load.disk_space && node_load.disk_space->free_bytes <
                                    get_reserved_bytes(*node_load.disk_space) * limit_divisor) {
      return make_status(level, std::format("has only {} of free disk space",
                                            format_bytes(node_load.disk_space->free_bytes)));
    }
    if (node_load.parts_to_delay_insert > 0 &&
        node_load.max_partition_part_count * limit_divisor >= node_load.parts_to_delay_insert) {
      return make_status(
          level, std::format("has {} parts in one partition (parts_to_delay_insert = {})",
                             node_load.max_partition_part_count, node_load.parts_to_delay_insert));
    }
  }
  if (node_load.merge_count >= node_load.merge_slot_count) {
    return make_status(Level::kSlowDown,
                       std::format("has a backlog of {} merges", node_load.merge_count));
  }
  return {};
}

job::LoadStatus read_load_status(const Table& table, const MoveOptions& options) {
  std::vector<job::LoadStatus> load_statuses(table.get_nodes().size());
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    load_statuses[node.index] = evaluate_node_load(read_node_load(table, node), options.max_lag);
  });
  return *std::ranges::max_element(load_statuses, {}, [](const auto& load_status) {
    return std::pair(load_status.is_unreachable, load_status.level);
  });
}

}  // namespace shunt::clickhouse
