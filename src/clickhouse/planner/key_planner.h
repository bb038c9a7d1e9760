#pragma once

#include <map>
#include <optional>

#include "clickhouse/model/part_move.h"

// These pure functions plan moves for tables with a deterministic sharding key.
namespace shunt::clickhouse {

// Describes which shards own the rows of a part, according to the sharding key.
struct PartPlacement {
  // The number of rows that belong on a shard other than the part's current shard.
  uint64_t misplaced_row_count = 0;
  // The shard that owns all rows of the part, or nullopt if there is no such shard.
  std::optional<ShardNumber> single_owner;
};

// Indexed by ShardNumber::get_index() and then by part name. A part without an entry has no
// misplaced rows.
using PartPlacements = std::vector<std::map<std::string, PartPlacement>>;

// Returns one PartMove for each part that has misplaced rows in `placements`.
PartMoves plan_moves_by_key(const PartsByShard& parts_by_shard, const PartPlacements& placements);

}  // namespace shunt::clickhouse
