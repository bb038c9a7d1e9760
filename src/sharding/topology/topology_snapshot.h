#pragma once

#include "sharding/metadata/catalog.h"
#include "sharding/metadata/shard_metadata.h"

namespace shunt::sharding {

// The result of a router's most recent poll of one node.
struct NodeStatus {
  Url node;
  Clock::time_point poll_time;  // The start time of the last successful poll.
  bool was_polled = false;
  std::string error;  // It is empty if the last poll succeeded.
  bool is_writable = false;
  std::shared_ptr<const ShardMetadata> metadata;
};

// One version of the shard map, with the table definitions at one schema epoch.
struct RoutingSchema {
  ShardMetadata metadata;
  Catalog catalog;
};

// A shard's availability, and the node that serves it.
struct ShardStatus {
  std::optional<Url> node;
  Clock::time_point poll_time;  // The start time of the last successful poll of `node`.
  bool is_schema_current =
      false;                 // The RoutingSchema is at least as recent as the metadata on `node`.
  bool is_writable = false;  // `node` is the shard's only writable node.
  std::string error;         // The reason why `node` is unset or `is_writable` is false.
  Clock::time_point error_start_time;
  TableMask pending_pause_mask = 0;  // The tables for which a write pause has been announced.
  uint64_t restore_count = 0;        // A copy of ShardMetadata::restore_count from `node`.

  // Computes the status of `shard`. `previous_status` is the previous result for that shard.
  static ShardStatus from_node_statuses(ShardId shard, const std::vector<NodeStatus>& node_statuses,
                                        const RoutingSchema& routing_schema,
                                        const ShardStatus& previous_status, Clock::time_point now);
  bool is_serving(Clock::time_point now) const {
    return node && is_schema_current && now < poll_time + kLeaseDuration;
  }
  bool is_restoring(TableMask table_mask) const {
    return (pending_pause_mask & kRestoreBit) != 0 && (pending_pause_mask & table_mask) != 0;
  }
  // Returns whether a statement waiting on the node at `address` should abort: another node serves
  // the shard now, or the shard has been unavailable for longer than `timeout`.
  bool is_node_lost(const std::string& address, milliseconds timeout) const;
};

// An immutable snapshot of the cluster, which a router uses for the duration of one statement.
struct TopologySnapshot {
  std::shared_ptr<const RoutingSchema> routing_schema;
  std::map<ShardId, ShardStatus> shards;  // It includes the shards that a candidate map would add.

  const Catalog& get_catalog() const { return routing_schema->catalog; }
  const ShardMap& get_map() const { return get_catalog().get_map(); }
  bool has_pending_pause(TableMask table_mask = ~TableMask{0}) const;
};

}  // namespace shunt::sharding
