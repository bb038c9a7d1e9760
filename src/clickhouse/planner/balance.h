#pragma once

#include <set>

#include "clickhouse/model/part_move.h"

// These pure functions plan moves for tables whose rows may be stored on any shard.
namespace shunt::clickhouse {

// A table is balanced if every shard's size differs from its target size by at most this fraction
// of the target size.
constexpr double kBalanceTolerance = 0.05;

// Returns each shard's target size in bytes: the table's total size divided in proportion to
// `shard_weights`.
std::vector<double> compute_weighted_targets(const PartsByShard& parts_by_shard,
                                             const std::vector<uint64_t>& shard_weights);

// Returns each shard's target size in bytes, which is 0 for `drained_shards`. Their bytes are
// assigned first to the shards with the smallest size per unit of weight. At least one other shard
// must have a positive weight.
std::vector<double> compute_drain_targets(const PartsByShard& parts_by_shard,
                                          const std::vector<uint64_t>& shard_weights,
                                          const std::set<ShardNumber>& drained_shards);

// Returns moves from shards above their size in `target_sizes` to shards below it, distributed over
// all partitions. It prefers moving entire parts to splitting them, and empties a shard whose
// target size is 0. If `should_keep_partitions_together` is set, a shard's parts of one partition
// form a single move. Each PartMove contains parts of only one partition.
PartMoves plan_balance(const PartsByShard& parts_by_shard, const std::vector<double>& target_sizes,
                       bool should_keep_partitions_together);

}  // namespace shunt::clickhouse
