#include "sharding/topology/topology_snapshot.h"

#include <expected>
#include <format>

#include "base/strings.h"

namespace shunt::sharding {
namespace {

// Returns an error unless `node_status` is a recent, successful poll of a node of `shard`.
std::expected<void, std::string> validate_node_status(const NodeStatus& node_status, ShardId shard,
                                                      const RoutingSchema& routing_schema,
                                                      Clock::time_point now) {
  const std::string address = node_status.node.get_address();
  if (!node_status.error.empty()) return std::unexpected(node_status.error);
  if (now > node_status.poll_time + kLeaseDuration)
    return std::unexpected(address + " is not responding");
  if (!node_status.metadata)
    return std::unexpected(std::format("{} has no table {}", address, kMetadataTable));
  if (node_status.metadata->cluster_id != routing_schema.metadata.cluster_id ||
      node_status.metadata->shard != shard) {
    return std::unexpected(address + " belongs to another shard");
  }
  return {};
}

}  // namespace

ShardStatus ShardStatus::from_node_statuses(ShardId shard,
                                            const std::vector<NodeStatus>& node_statuses,
                                            const RoutingSchema& routing_schema,
                                            const ShardStatus& previous_status,
                                            Clock::time_point now) {
  std::vector<const NodeStatus*> writable_nodes;
  std::vector<std::string> node_descriptions;
  const NodeStatus* serving_node = nullptr;
  bool were_all_polled = true;
  for (const NodeStatus& node_status : node_statuses) {
    were_all_polled &= node_status.was_polled || now > node_status.poll_time + 2 * kLeaseDuration;
    const auto validation = validate_node_status(node_status, shard, routing_schema, now);
    node_descriptions.push_back(
        validation ? node_status.node.get_address() +
                         (node_status.is_writable ? " is writable" : " is read-only")
                   : validation.error());
    if (!validation) continue;
    if (node_status.is_writable) writable_nodes.push_back(&node_status);
    // Unless exactly one node is writable, reads stay on the previous node, since any other node
    // may have replication lag.
    if (node_statuses.size() == 1 || (previous_status.node && previous_status.node->get_address() ==
                                                                  node_status.node.get_address())) {
      serving_node = &node_status;
    }
  }
  ShardStatus shard_status{.is_writable = were_all_polled && writable_nodes.size() == 1};
  if (shard_status.is_writable) {
    serving_node = writable_nodes.front();
  } else {
    shard_status.error = join_strings(node_descriptions, "; ");
    shard_status.error_start_time =
        previous_status.error.empty() ? now : previous_status.error_start_time;
  }
  if (serving_node == nullptr) return shard_status;
  shard_status.node = serving_node->node;
  const ShardMetadata& metadata = *serving_node->metadata;
  shard_status.poll_time = serving_node->poll_time;
  shard_status.restore_count = metadata.restore_count;
  shard_status.is_schema_current =
      metadata.version <= routing_schema.metadata.version &&
      metadata.schema_epoch <= routing_schema.metadata.schema_epoch &&
      (metadata.version > 0 || metadata.candidate_map == routing_schema.metadata.map_json);
  if (metadata.version == routing_schema.metadata.version)
    shard_status.pending_pause_mask = metadata.pending_pause_mask;
  return shard_status;
}

bool ShardStatus::is_node_lost(const std::string& address, milliseconds timeout) const {
  if (node && node->get_address() != address) return true;
  return Clock::now() > (node ? poll_time + kLeaseDuration : error_start_time) + timeout;
}

bool TopologySnapshot::has_pending_pause(TableMask table_mask) const {
  return std::ranges::any_of(shards, [&](const auto& shard_entry) {
    return (shard_entry.second.pending_pause_mask & table_mask) != 0;
  });
}

}  // namespace shunt::sharding
