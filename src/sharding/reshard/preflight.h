#pragma once

#include "sharding/metadata/catalog.h"
#include "sharding/metadata/shard_connections.h"
#include "sharding/reshard/map_diff.h"

// The preflight checks of `shunt shards apply`. These functions modify nothing on the servers.
namespace shunt::sharding {

// Returns the row moves of `map_diff` whose table exists on the source shard.
std::vector<RowMove> find_row_moves(ShardConnections& connections, const MapDiff& map_diff);

// Each of these functions throws PreconditionError if it finds a condition that prevents the
// reshard.
void check_reshard_preconditions(ShardConnections& connections, const MapDiff& map_diff,
                                 const Catalog& new_catalog, const std::vector<RowMove>& row_moves);
void check_reclassified_tables(AdminClient& admin_client, const MapDiff& map_diff,
                               const Catalog& new_catalog);
void check_unique_key_collisions(ShardConnections& connections, const MapDiff& map_diff,
                                 const std::vector<RowMove>& row_moves);

}  // namespace shunt::sharding
