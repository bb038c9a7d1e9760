#include "clickhouse/model/part_move.h"

#include <numeric>

namespace shunt::clickhouse {

std::vector<std::pair<ShardNumber, double>> estimate_target_bytes(
    const PartMove& part_move, const std::vector<uint64_t>& shard_weights) {
  std::vector<std::pair<ShardNumber, double>> target_bytes;
  auto total_bytes = static_cast<double>(get_total_bytes(part_move.parts));
  for (const MoveTarget& target : part_move.targets)
    target_bytes.emplace_back(target.shard, total_bytes * target.slice_count / kSliceCount);
  if (part_move.routing != PartMove::Routing::kByKey) return target_bytes;

  auto outgoing_bytes = static_cast<double>(part_move.outgoing_bytes);
  auto other_shards_weight =
      static_cast<double>(std::reduce(shard_weights.begin(), shard_weights.end()) -
                          shard_weights[part_move.source_shard.get_index()]);
  for (size_t i = 0; i < shard_weights.size(); ++i) {
    if (shard_weights[i] == 0) continue;
    target_bytes.emplace_back(
        ShardNumber::from_index(i),
        i == part_move.source_shard.get_index()
            ? total_bytes - outgoing_bytes
            : outgoing_bytes * static_cast<double>(shard_weights[i]) / other_shards_weight);
  }
  return target_bytes;
}

std::vector<uint64_t> estimate_final_shard_bytes(const PartsByShard& parts_by_shard,
                                                 const std::vector<PartMoves>& units,
                                                 const std::vector<uint64_t>& shard_weights) {
  std::vector<uint64_t> shard_bytes;
  for (const Parts& parts : parts_by_shard) shard_bytes.push_back(get_total_bytes(parts));
  for (const PartMoves& unit : units) {
    for (const PartMove& part_move : unit) {
      shard_bytes[part_move.source_shard.get_index()] -= get_total_bytes(part_move.parts);
      for (auto [target_shard, target_bytes] : estimate_target_bytes(part_move, shard_weights)) {
        shard_bytes[target_shard.get_index()] += static_cast<uint64_t>(target_bytes);
      }
    }
  }
  return shard_bytes;
}

}  // namespace shunt::clickhouse
