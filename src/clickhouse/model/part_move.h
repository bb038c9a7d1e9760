#pragma once

#include <vector>

#include "clickhouse/model/part.h"
#include "clickhouse/model/shard_number.h"

namespace shunt::clickhouse {

// All active parts of a table, indexed by ShardNumber::get_index().
using PartsByShard = std::vector<Parts>;

// A split divides the rows into this many equal slices, which it assigns to the target shards.
constexpr int kSliceCount = 4096;

struct MoveTarget {
  ShardNumber shard;
  int slice_count = kSliceCount;
  auto operator<=>(const MoveTarget&) const = default;
};

// A set of parts on `source_shard`, and the routing of their rows. The commit drops `parts`, so
// `targets` includes `source_shard` if some rows remain on it.
struct PartMove {
  enum class Routing {
    kSingleTarget,  // All rows go to the only element of `targets`.
    kSplit,         // Rows are divided among `targets`, whose slice counts sum to kSliceCount.
    kByKey,         // The sharding key selects each row's shard, and `targets` is empty.
  };
  ShardNumber source_shard;
  Parts parts;
  Routing routing = Routing::kSingleTarget;
  std::vector<MoveTarget> targets;
  uint64_t outgoing_bytes = 0;

  static PartMove create_single_target(ShardNumber source_shard, Parts parts,
                                       ShardNumber target_shard) {
    uint64_t outgoing_bytes = source_shard == target_shard ? 0 : get_total_bytes(parts);
    return {
        source_shard, std::move(parts), Routing::kSingleTarget, {{target_shard}}, outgoing_bytes};
  }
};

using PartMoves = std::vector<PartMove>;

// Returns the shards that may receive rows of `part_move`, each with its estimated byte count.
std::vector<std::pair<ShardNumber, double>> estimate_target_bytes(
    const PartMove& part_move, const std::vector<uint64_t>& shard_weights);

// Returns the estimated size of each shard, in bytes, after `units` are committed.
std::vector<uint64_t> estimate_final_shard_bytes(const PartsByShard& parts_by_shard,
                                                 const std::vector<PartMoves>& units,
                                                 const std::vector<uint64_t>& shard_weights);

}  // namespace shunt::clickhouse
