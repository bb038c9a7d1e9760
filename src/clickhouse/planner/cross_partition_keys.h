#pragma once

#include "clickhouse/planner/move_strategy.h"

// Merges collapse rows within a partition, but FINAL also collapses them across partitions. If one
// sorting key occurs in several partitions, those partitions must therefore move in one commit and
// to one shard.
namespace shunt::clickhouse {

// Returns whether a source shard of `units` has a sorting key that occurs in several partitions. It
// may run a full scan of the sorting key columns.
bool has_cross_partition_keys(const Table& table, const std::vector<PartMoves>& units,
                              const std::stop_token& stop_token);

// Merges `units` into a single unit. Throws PreconditionError if that unit would be too large or
// would still distribute the rows of one sorting key over several shards.
PartMoves merge_units(const Table& table, const MoveStrategy& strategy,
                      std::vector<PartMoves> units);

}  // namespace shunt::clickhouse
