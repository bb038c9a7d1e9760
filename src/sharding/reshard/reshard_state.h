#pragma once

#include "sharding/metadata/admin_client.h"
#include "sharding/reshard/map_diff.h"

namespace shunt::sharding {

// The progress of the cluster toward a requested shard map.
struct ReshardState {
  // The metadata stored on the metadata shard. If it is empty, `map_diff.old_map` must be installed
  // first.
  std::optional<ShardMetadata> active_metadata;
  MapDiff map_diff;
  uint64_t old_version = 1;      // The version of `map_diff.old_map`.
  std::string reshard_id;        // Identifies the reshard that is in progress or about to begin.
  bool is_rolling_back = false;  // True if the reshard in progress is to be rolled back.

  // Reads the state from the shards. If `is_aborting`, a reshard in progress is accepted even if it
  // is not for `requested_map`. Throws PreconditionError.
  static ReshardState read_from_shards(const ShardMap& requested_map, const Accounts& accounts,
                                       bool is_aborting);
  bool is_in_progress() const { return active_metadata && active_metadata->reshard; }
  bool has_cut_over() const { return active_metadata && active_metadata->version > old_version; }
  // Rereads `active_metadata`. Throws NonRetryableError if another job has changed the map or the
  // reshard.
  void reload_metadata(const Accounts& accounts);
};

}  // namespace shunt::sharding
