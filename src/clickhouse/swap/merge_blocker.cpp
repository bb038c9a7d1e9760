#include "clickhouse/swap/merge_blocker.h"

#include <atomic>
#include <format>
#include <mutex>

namespace shunt::clickhouse {

void save_merge_settings(const SwapContext& swap_context, const Nodes& nodes) {
  std::mutex mutex;
  run_on_nodes(nodes, [&](const Node& node) {
    const Settings table_settings = read_merge_settings(node, swap_context.table.local_name,
                                                        swap_context.table.is_replicated());
    std::lock_guard lock(mutex);
    swap_context.state_store.get_state().saved_merge_settings.try_emplace(node.address,
                                                                          table_settings);
  });
}

bool block_merges(const SwapContext& swap_context, const Nodes& nodes) {
  const TableName& local_table = swap_context.table.local_name;
  std::atomic<bool> have_merges_ended = true;
  run_on_nodes(nodes, [&](const Node& node) {
    swap_context.sessions.execute_sql(
        node, "hold",
        std::format(
            "ALTER TABLE {} MODIFY SETTING {}", local_table.to_sql(),
            format_assignments(get_merge_blocking_settings(swap_context.table.is_replicated()))));
    swap_context.sessions.execute_sql(node, "hold", "SYSTEM STOP MERGES " + local_table.to_sql());
    auto has_no_running_merges = [&] {
      return node.query_uint64("SELECT count() FROM system.merges WHERE " +
                               local_table.build_filter_sql()) == 0;
    };
    if (!wait_until(has_no_running_merges, swap_context.query_monitor.get_reader_timeout()))
      have_merges_ended = false;
  });
  return have_merges_ended;
}

void restore_merge_settings(const SwapContext& swap_context) {
  const auto& saved_settings = swap_context.state_store.get_state().saved_merge_settings;
  const std::string table_sql = swap_context.table.local_name.to_sql();
  run_on_nodes(swap_context.table.get_nodes(), [&](const Node& node) {
    auto settings_it = saved_settings.find(node.address);
    if (settings_it == saved_settings.end()) return;
    std::vector<std::string> settings_to_reset;
    for (const auto& [setting_name, value] :
         get_merge_blocking_settings(swap_context.table.is_replicated())) {
      if (!settings_it->second.contains(setting_name)) settings_to_reset.push_back(setting_name);
    }
    auto execute_release_sql = [&](const std::string& sql) {
      swap_context.sessions.execute_sql(node, "release", sql);
    };
    if (!settings_it->second.empty()) {
      execute_release_sql(std::format("ALTER TABLE {} MODIFY SETTING {}", table_sql,
                                      format_assignments(settings_it->second)));
    }
    if (!settings_to_reset.empty())
      execute_release_sql(std::format("ALTER TABLE {} RESET SETTING {}", table_sql,
                                      join_strings(settings_to_reset, ", ")));
    execute_release_sql("SYSTEM START MERGES " + table_sql);
  });
}

void unblock_merges(const SwapContext& swap_context) {
  auto& saved_settings = swap_context.state_store.get_state().saved_merge_settings;
  if (saved_settings.empty()) return;
  restore_merge_settings(swap_context);
  saved_settings.clear();
  swap_context.state_store.store_state("released");
}

}  // namespace shunt::clickhouse
