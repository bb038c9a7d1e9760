#include "sharding/topology/topology_monitor.h"

#include <format>

#include "base/strings.h"
#include "sharding/metadata/admin_client.h"

namespace shunt::sharding {
namespace {

// The catalog is reloaded at this interval to detect DDL executed directly on the shards.
constexpr std::chrono::seconds kCatalogRefreshInterval(5);

bool is_same_location(const Url& lhs, const Url& rhs) {
  return lhs.scheme == rhs.scheme && lhs.get_address() == rhs.get_address() && lhs.path == rhs.path;
}

void poll_node(NodeStatus& node_status, std::optional<mysql::Connection>& connection,
               const Accounts& accounts) {
  node_status.was_polled = true;
  try {
    if (!connection) connection.emplace(connect_as_admin(accounts, node_status.node));
    const auto poll_time = Clock::now();
    node_status.is_writable = !is_read_only(*connection);
    if (!node_status.metadata || read_revision(*connection) != node_status.metadata->revision) {
      const auto metadata = read_metadata(*connection);
      node_status.metadata = metadata ? std::make_shared<ShardMetadata>(*metadata) : nullptr;
    }
    node_status.poll_time = poll_time;
    node_status.error.clear();
  } catch (const Error& error) {
    node_status.error = error.what();
    connection.reset();
  }
}

}  // namespace

TopologyMonitor::TopologyMonitor(const ShardMetadata& active_metadata, const Accounts& accounts,
                                 LogCallback log, const std::stop_token& stop_token)
    : accounts_(accounts), log_(std::move(log)), snapshot_(std::make_shared<TopologySnapshot>()) {
  retry_until_timeout([&] { apply_metadata(active_metadata); },
                      active_metadata.parse_active_map().shard_wait_timeout, stop_token);
  refresh_thread_ = std::jthread(
      [this](const std::stop_token& thread_stop_token) { run_refresh_loop(thread_stop_token); });
  recovery_thread_ = std::jthread(
      [this](const std::stop_token& thread_stop_token) { run_recovery_loop(thread_stop_token); });
}

TopologyMonitor::~TopologyMonitor() {
  refresh_thread_ = {};
  recovery_thread_ = {};
  for (const auto& poller : pollers_) poller->thread.request_stop();
  for (const auto& poller : pollers_) poller->thread = {};
}

std::shared_ptr<const TopologySnapshot> TopologyMonitor::get_snapshot() const {
  const std::lock_guard lock(mutex_);
  return snapshot_;
}

void TopologyMonitor::wait_for_change(
    const std::shared_ptr<const TopologySnapshot>& last_snapshot) const {
  std::unique_lock lock(mutex_);
  change_condition_.wait_for(lock, kPollInterval, [&] { return snapshot_ != last_snapshot; });
}

void TopologyMonitor::run_poller_loop(NodePoller& poller, const std::stop_token& stop_token) {
  std::optional<mysql::Connection> connection;
  NodeStatus node_status = poller.node_status;
  do {
    poll_node(node_status, connection, accounts_);
    const std::lock_guard lock(mutex_);
    if (stop_token.stop_requested()) return;
    poller.node_status = node_status;
    publish_snapshot(snapshot_->routing_schema);
  } while (sleep_for(kPollInterval, stop_token));
}

void TopologyMonitor::publish_snapshot(std::shared_ptr<const RoutingSchema> routing_schema) {
  auto new_snapshot =
      std::make_shared<TopologySnapshot>(TopologySnapshot{std::move(routing_schema)});
  std::map<ShardId, std::vector<NodeStatus>> statuses_by_shard;
  for (const auto& poller : pollers_)
    statuses_by_shard[poller->shard].push_back(poller->node_status);
  for (const auto& [shard, node_statuses] : statuses_by_shard) {
    const auto previous_it = snapshot_->shards.find(shard);
    const ShardStatus previous_status =
        previous_it == snapshot_->shards.end() ? ShardStatus() : previous_it->second;
    const ShardStatus& new_status = new_snapshot->shards[shard] = ShardStatus::from_node_statuses(
        shard, node_statuses, *new_snapshot->routing_schema, previous_status, Clock::now());
    if (new_status.is_writable && !(previous_status.is_writable &&
                                    is_same_location(*previous_status.node, *new_status.node))) {
      log_(std::format("shard {} is served by {}", shard, new_status.node->get_address()));
    } else if (new_status.error != previous_status.error &&
               std::ranges::all_of(node_statuses, &NodeStatus::was_polled)) {
      log_(std::format("shard {} is unavailable for writes: {}", shard, new_status.error));
    }
  }
  snapshot_ = new_snapshot;
  change_condition_.notify_all();
}

void TopologyMonitor::update_pollers(const ShardMap& map) {
  auto old_pollers = std::exchange(pollers_, {});
  auto shards = map.shards;
  if (candidate_schema_) shards.merge(std::map(candidate_schema_->catalog.get_map().shards));
  for (const auto& [shard_id, shard] : shards) {
    for (const Url& node : shard.nodes) {
      const auto poller_it =
          std::ranges::find_if(old_pollers, [&, shard_id = shard_id](auto& poller) {
            return poller && poller->shard == shard_id &&
                   is_same_location(poller->node_status.node, node);
          });
      if (poller_it != old_pollers.end()) {
        pollers_.push_back(std::move(*poller_it));
        continue;
      }
      NodePoller& poller = *pollers_.emplace_back(
          std::make_unique<NodePoller>(NodePoller{shard_id, {node, Clock::now()}}));
      poller.node_status.error = node.get_address() + " has not responded yet";
      poller.thread = std::jthread([this, &poller](const std::stop_token& stop_token) {
        run_poller_loop(poller, stop_token);
      });
    }
  }
  for (auto& poller : old_pollers) {
    if (!poller) continue;
    poller->thread.request_stop();
    stopped_pollers_.push_back(std::move(poller));
  }
}

ShardMetadata TopologyMonitor::merge_latest_metadata(ShardMetadata known_metadata) const {
  for (const auto& poller : pollers_) {
    const auto& node_metadata = poller->node_status.metadata;
    if (!node_metadata || node_metadata->cluster_id != known_metadata.cluster_id) continue;
    if (node_metadata->schema_epoch > known_metadata.schema_epoch) {
      known_metadata.schema_epoch = node_metadata->schema_epoch;
      known_metadata.misplaced_row_shards = node_metadata->misplaced_row_shards;
      known_metadata.reshard_count = node_metadata->reshard_count;
    }
    if (node_metadata->version <= known_metadata.version) continue;
    known_metadata.version = node_metadata->version;
    known_metadata.map_json = node_metadata->map_json;
  }
  return known_metadata;
}

// Prefers each shard's serving or writable node, since a replica may not have the latest DDL.
Catalog TopologyMonitor::read_catalog(const std::string& map_json) const {
  const auto map =
      std::make_shared<ShardMap>(ShardMetadata{.map_json = map_json}.parse_active_map());
  const auto snapshot = get_snapshot();
  std::vector<ShardId> source_shards = map->get_shard_ids();
  auto is_reachable = [&](ShardId shard) {
    return snapshot->shards.contains(shard) && snapshot->shards.at(shard).node;
  };
  std::ranges::stable_partition(source_shards, is_reachable);
  std::string last_error;
  for (ShardId shard : source_shards) {
    try {
      const std::vector<Url>& nodes = map->shards.at(shard).nodes;
      std::optional<mysql::Connection> connection;
      if (is_reachable(shard))
        connection.emplace(connect_as_admin(accounts_, *snapshot->shards.at(shard).node));
      if (!connection && nodes.size() == 1)
        connection.emplace(connect_as_admin(accounts_, nodes.front()));
      AdminClient admin_client(map->shards, accounts_);
      return {map, connection ? &*connection : &admin_client.get_connection(shard)};
    } catch (const RetryableError& error) {
      last_error = error.what();
    }
  }
  throw RetryableError("cannot read the table definitions from any shard; last error: {}",
                       last_error);
}

void TopologyMonitor::apply_metadata(ShardMetadata latest_metadata) {
  std::unique_lock lock(mutex_);
  latest_metadata = merge_latest_metadata(std::move(latest_metadata));
  std::optional<Catalog> catalog;
  if (candidate_schema_ && candidate_schema_->metadata.map_json == latest_metadata.map_json &&
      candidate_schema_->metadata.schema_epoch == latest_metadata.schema_epoch) {
    catalog = std::exchange(candidate_schema_, std::nullopt)->catalog;
  } else {
    lock.unlock();
    catalog = read_catalog(latest_metadata.map_json);
    lock.lock();
  }
  const ShardMetadata* known_metadata =
      snapshot_->routing_schema ? &snapshot_->routing_schema->metadata : nullptr;
  if (known_metadata != nullptr && (known_metadata->version > latest_metadata.version ||
                                    known_metadata->schema_epoch > latest_metadata.schema_epoch))
    return;
  if (known_metadata == nullptr || known_metadata->version != latest_metadata.version) {
    log_(std::format("the map is at version {}", latest_metadata.version));
  }
  update_pollers(catalog->get_map());
  publish_snapshot(std::make_shared<RoutingSchema>(
      RoutingSchema{std::move(latest_metadata), std::move(*catalog)}));
}

std::string TopologyMonitor::get_candidate_map() const {
  const ShardMetadata& active_metadata = snapshot_->routing_schema->metadata;
  for (const auto& poller : pollers_) {
    const auto& node_metadata = poller->node_status.metadata;
    if (node_metadata && poller->shard == snapshot_->get_map().get_metadata_shard() &&
        poller->node_status.is_writable && poller->node_status.error.empty() &&
        node_metadata->version == active_metadata.version) {
      return node_metadata->candidate_map;
    }
  }
  return "";
}

void TopologyMonitor::preload_candidate(const std::string& candidate_map, uint64_t schema_epoch) {
  std::optional<RoutingSchema> routing_schema;
  if (!candidate_map.empty())
    routing_schema = {{.map_json = candidate_map, .schema_epoch = schema_epoch},
                      read_catalog(candidate_map)};
  const std::lock_guard lock(mutex_);
  candidate_schema_ = std::move(routing_schema);
  update_pollers(snapshot_->get_map());
  publish_snapshot(snapshot_->routing_schema);
}

void TopologyMonitor::run_refresh_loop(const std::stop_token& stop_token) {
  std::string last_error;
  std::string candidate_map;
  while (!stop_token.stop_requested()) {
    std::unique_lock lock(mutex_);
    auto is_schema_stale = [&] {
      const ShardMetadata& known_metadata = snapshot_->routing_schema->metadata;
      return std::ranges::any_of(pollers_, [&](auto& poller) {
        const auto& node_metadata = poller->node_status.metadata;
        return node_metadata && node_metadata->cluster_id == known_metadata.cluster_id &&
               (node_metadata->version > known_metadata.version ||
                node_metadata->schema_epoch > known_metadata.schema_epoch);
      });
    };
    const bool has_changed = change_condition_.wait_for(
        lock, stop_token, kCatalogRefreshInterval,
        [&] { return is_schema_stale() || get_candidate_map() != candidate_map; });
    // A restore briefly renames its tables, so the periodic reload is skipped during one.
    if (!has_changed && snapshot_->has_pending_pause(kRestoreBit)) continue;
    const bool should_reload = !has_changed || is_schema_stale();
    if (!should_reload) candidate_map = get_candidate_map();
    const ShardMetadata known_metadata = snapshot_->routing_schema->metadata;
    lock.unlock();
    try {
      if (stop_token.stop_requested()) return;
      should_reload ? apply_metadata(known_metadata)
                    : preload_candidate(candidate_map, known_metadata.schema_epoch);
      last_error.clear();
    } catch (const Error& error) {
      if (std::exchange(last_error, error.what()) != error.what()) log_(last_error);
      sleep_for(kPollInterval, stop_token);
    }
  }
}

bool TopologyMonitor::needs_recovery() const {
  const ShardMetadata& active_metadata = snapshot_->routing_schema->metadata;
  return std::ranges::any_of(pollers_, [&](auto& poller) {
    const auto& node_metadata = poller->node_status.metadata;
    return node_metadata && poller->node_status.is_writable && poller->node_status.error.empty() &&
           node_metadata->cluster_id == active_metadata.cluster_id &&
           snapshot_->get_map().shards.contains(poller->shard) &&
           (node_metadata->version < active_metadata.version ||
            node_metadata->pending_pause_mask != 0);
  });
}

// A process that is still making a change holds the cluster lock, so its change is not recovered.
void TopologyMonitor::run_recovery_loop(const std::stop_token& stop_token) {
  std::string last_error;
  while (sleep_for(kPollInterval, stop_token)) {
    std::unique_lock lock(mutex_);
    if (!needs_recovery()) continue;
    const auto routing_schema = snapshot_->routing_schema;
    lock.unlock();
    const ShardMap& map = routing_schema->catalog.get_map();
    try {
      AdminClient admin_client(map.shards, accounts_);
      if (admin_client.try_lock_cluster(map.get_metadata_shard(), {}, map.rollback_timeout)) {
        admin_client.recover_pending_change(map.get_metadata_shard(), routing_schema->metadata);
      }
    } catch (const Error& error) {
      if (std::exchange(last_error, error.what()) == error.what()) continue;
      log_("cannot recover an unfinished cluster change: " + last_error);
    }
  }
}

}  // namespace shunt::sharding
