#include "sharding/metadata/shard_job_monitor.h"

#include <algorithm>
#include <format>

#include "base/parallel.h"

namespace shunt::sharding {

ShardJobMonitor::ShardJobMonitor(ShardConnections& connections,
                                 const std::map<ShardId, Shard>& monitored_shards,
                                 const std::set<std::pair<ShardId, std::string>>& tables,
                                 const Accounts& accounts, mysql::LoadMonitorOptions options) {
  const bool has_explicit_replicas = options.replicas.has_value();
  for (const auto& [shard_id, shard] : monitored_shards) {
    const mysql::ServerInfo& server = connections.get_server_info(shard_id);
    std::vector<mysql::Endpoint> replica_endpoints;
    for (const Url& node : shard.nodes) {
      if (node.get_address() != server.endpoint.url.get_address())
        replica_endpoints.push_back(accounts.get_admin_endpoint(node));
    }
    if (!has_explicit_replicas)
      options.replicas =
          replica_endpoints.empty() ? std::nullopt : std::optional(replica_endpoints);
    load_monitors_.try_emplace(shard_id, server, options);
    // Only the first shard's monitor polls replicas that were listed explicitly.
    options.replicas.emplace();
  }
  for (const auto& [shard, table] : tables) {
    table_locks_.emplace_back(connections.get_pool(shard),
                              connections.get_qualified_name(shard, table));
  }
}

void ShardJobMonitor::require_replicas() {
  for (auto& [shard, load_monitor] : load_monitors_) load_monitor.validate_replicas();
}

void ShardJobMonitor::lock_tables() {
  for (mysql::TableLock& table_lock : table_locks_) table_lock.acquire();
}

void ShardJobMonitor::unlock_tables() {
  for (mysql::TableLock& table_lock : table_locks_) table_lock.release();
}

void ShardJobMonitor::renew_locks() {
  for (mysql::TableLock& table_lock : table_locks_) table_lock.renew();
}

job::LoadStatus ShardJobMonitor::read_load_status(uint64_t job_statement_count) {
  std::vector<job::LoadStatus> load_statuses(load_monitors_.size() + 1);
  run_in_parallel(load_monitors_.size(), [&](size_t i) {
    load_statuses[i] = std::next(load_monitors_.begin(), static_cast<long>(i))
                           ->second.read_load_status(job_statement_count);
  });
  return std::ranges::max(load_statuses, {}, &job::LoadStatus::level);
}

std::string ShardJobMonitor::describe_throttling() const {
  std::string lines;
  for (const auto& [shard, load_monitor] : load_monitors_) {
    lines += std::format("On shard {} it {}.\n", shard, load_monitor.describe_limits());
  }
  return lines;
}

}  // namespace shunt::sharding
