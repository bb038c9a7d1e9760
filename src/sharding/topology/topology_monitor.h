#pragma once

#include <condition_variable>
#include <thread>

#include "sharding/map/accounts.h"
#include "sharding/topology/topology_snapshot.h"

namespace shunt::sharding {

using LogCallback = std::function<void(const std::string&)>;

// Keeps a router's TopologySnapshot current by polling each node's role, the active map and the
// table definitions. It also recovers a change left unfinished by a process that crashed while it
// held the cluster lock. Thread-safe.
class TopologyMonitor {
 public:
  // Blocks until the catalog is loaded. Throws PreconditionError if no shard provides it within
  // the map's `shard_wait_timeout`.
  TopologyMonitor(const ShardMetadata& active_metadata, const Accounts& accounts, LogCallback log,
                  const std::stop_token& stop_token);
  ~TopologyMonitor();

  std::shared_ptr<const TopologySnapshot> get_snapshot() const;
  // Blocks until the current snapshot differs from `last_snapshot`, for at most kPollInterval.
  void wait_for_change(const std::shared_ptr<const TopologySnapshot>& last_snapshot) const;
  // Switches to `latest_metadata` without waiting for a poller to read it. Throws RetryableError
  // if the catalog cannot be loaded.
  void apply_metadata(ShardMetadata latest_metadata);

 private:
  struct NodePoller {
    ShardId shard{};
    NodeStatus node_status;
    std::jthread thread;
  };

  void run_poller_loop(NodePoller& poller, const std::stop_token& stop_token);
  void run_refresh_loop(const std::stop_token& stop_token);
  void run_recovery_loop(const std::stop_token& stop_token);
  Catalog read_catalog(const std::string& map) const;
  void preload_candidate(const std::string& candidate_map, uint64_t schema_epoch);
  // The following methods require `mutex_` to be held.
  void update_pollers(const ShardMap& map);
  std::string get_candidate_map() const;
  void publish_snapshot(std::shared_ptr<const RoutingSchema> routing_schema);
  ShardMetadata merge_latest_metadata(ShardMetadata known_metadata) const;
  bool needs_recovery() const;

  const Accounts& accounts_;
  const LogCallback log_;
  mutable std::mutex mutex_;
  mutable std::condition_variable_any change_condition_;
  std::shared_ptr<const TopologySnapshot> snapshot_;
  // The candidate map's schema, preloaded so that switching to that map needs no query.
  std::optional<RoutingSchema> candidate_schema_;
  std::vector<std::unique_ptr<NodePoller>> pollers_;
  std::vector<std::unique_ptr<NodePoller>> stopped_pollers_;
  std::jthread refresh_thread_;
  std::jthread recovery_thread_;
};

}  // namespace shunt::sharding
