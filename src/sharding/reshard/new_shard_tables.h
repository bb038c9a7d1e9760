#pragma once

#include "sharding/metadata/shard_connections.h"
#include "sharding/reshard/map_diff.h"

// Creates on each new shard the tables of the old map's metadata shard. Each function is
// idempotent.
namespace shunt::sharding {

// Returns the tables that `shard` does not have yet. The result is empty if `shard` is in the old
// map.
std::vector<std::string> list_missing_tables(ShardConnections& connections, const MapDiff& map_diff,
                                             ShardId shard);
// Creates the missing tables. A target of `row_moves` is created without its non-unique indexes,
// because building them after the copy is faster than maintaining them during it.
void create_missing_tables(ShardConnections& connections, const MapDiff& map_diff,
                           const std::vector<RowMove>& row_moves);
// Builds the indexes that create_missing_tables() deferred.
void add_deferred_indexes(ShardConnections& connections, const MapDiff& map_diff,
                          const std::vector<RowMove>& row_moves, const std::stop_token& stop_token);

}  // namespace shunt::sharding
