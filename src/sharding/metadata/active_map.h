#pragma once

#include "sharding/metadata/admin_client.h"

namespace shunt::sharding {

// Returns the metadata with the highest map version among the reachable nodes of `map`, or nullopt
// if none has a map. Throws PreconditionError if the nodes belong to different clusters, or if a
// node's stored shard ID differs from its ID in `map`.
std::optional<ShardMetadata> find_active_metadata(const ShardMap& map, const Accounts& accounts);

// Returns the metadata of the active map, first installing `file_map` if the shards have no map.
// Throws PreconditionError, without changing anything, if a row would be on the wrong shard.
ShardMetadata find_or_install_map(const ShardMap& file_map, const Accounts& accounts,
                                  const std::stop_token& stop_token);

}  // namespace shunt::sharding
