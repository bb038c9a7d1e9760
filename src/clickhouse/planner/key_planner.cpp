#include "clickhouse/planner/key_planner.h"

namespace shunt::clickhouse {

PartMoves plan_moves_by_key(const PartsByShard& parts_by_shard, const PartPlacements& placements) {
  PartMoves part_moves;
  for (size_t i = 0; i < parts_by_shard.size(); ++i) {
    for (const Part& part : parts_by_shard[i]) {
      auto it = placements[i].find(part.name);
      if (it == placements[i].end() || it->second.misplaced_row_count == 0) continue;
      auto [misplaced_row_count, single_owner] = it->second;
      double outgoing_fraction =
          static_cast<double>(misplaced_row_count) / static_cast<double>(part.row_count);
      part_moves.push_back(
          single_owner
              ? PartMove::create_single_target(ShardNumber::from_index(i), {part}, *single_owner)
              : PartMove{ShardNumber::from_index(i),
                         {part},
                         PartMove::Routing::kByKey,
                         {},
                         static_cast<uint64_t>(outgoing_fraction *
                                               static_cast<double>(part.size_bytes))});
    }
  }
  return part_moves;
}

}  // namespace shunt::clickhouse
