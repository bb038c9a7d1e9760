#include "clickhouse/planner/batching.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <span>
#include <tuple>
#include <unordered_map>

#include "base/units.h"

namespace shunt::clickhouse {
namespace {

constexpr size_t kMaxPartsPerUnit = 200;

auto get_route_key(const PartMove& part_move) {
  return std::tuple(part_move.source_shard, part_move.routing, part_move.targets);
}

using RouteKey = decltype(get_route_key(PartMove()));

void merge_part_move(PartMove& part_move, PartMove other_move) {
  std::ranges::move(other_move.parts, std::back_inserter(part_move.parts));
  part_move.outgoing_bytes += other_move.outgoing_bytes;
}

struct Batch {
  PartMoves part_moves;
  std::map<RouteKey, size_t> move_index_by_route;
  std::set<std::string> partition_ids;
  uint64_t size_bytes = 0;
  size_t part_count = 0;

  void add_move(PartMove part_move) {
    partition_ids.insert(part_move.parts.front().get_partition_id());
    size_bytes += get_total_bytes(part_move.parts);
    part_count += part_move.parts.size();
    auto [it, is_new] =
        move_index_by_route.try_emplace(get_route_key(part_move), part_moves.size());
    if (is_new) {
      part_moves.push_back(std::move(part_move));
    } else {
      merge_part_move(part_moves[it->second], std::move(part_move));
    }
  }
};

// Maps each shard that stores parts of one partition to those parts.
using PartitionParts = std::map<ShardNumber, std::span<const Part>>;

std::unordered_map<std::string, PartitionParts> index_parts_by_partition(
    const PartsByShard& parts_by_shard) {
  std::unordered_map<std::string, PartitionParts> parts_by_partition;
  for (size_t shard_index = 0; shard_index < parts_by_shard.size(); ++shard_index) {
    for (const Part& part : parts_by_shard[shard_index]) {
      auto& parts =
          parts_by_partition[part.get_partition_id()][ShardNumber::from_index(shard_index)];
      parts = {parts.empty() ? &part : parts.data(), parts.size() + 1};
    }
  }
  return parts_by_partition;
}

// Merges `part_moves` into one move per source shard, because row order is preserved only within a
// move. If a shard's moves have different routes, the merged move uses Routing::kByKey.
std::map<ShardNumber, PartMove> merge_by_source_shard(PartMoves part_moves) {
  std::map<ShardNumber, PartMove> moves_by_shard;
  for (PartMove& part_move : part_moves) {
    auto [it, is_new] = moves_by_shard.try_emplace(part_move.source_shard);
    PartMove& merged_move = it->second;
    if (is_new) {
      merged_move = std::move(part_move);
      continue;
    }
    if (get_route_key(merged_move) != get_route_key(part_move)) {
      merged_move.routing = PartMove::Routing::kByKey;
      merged_move.targets.clear();
    }
    merge_part_move(merged_move, std::move(part_move));
  }
  return moves_by_shard;
}

// Returns `part_moves` merged by source shard and extended with the partition's other parts on the
// target shards, so that the commit can preserve insertion order.
PartMoves add_target_parts(PartMoves part_moves, const PartitionParts& partition_parts,
                           const std::vector<uint64_t>& shard_weights) {
  auto moves_by_shard = merge_by_source_shard(std::move(part_moves));
  std::set<ShardNumber> target_shards;
  bool has_key_routing = false;
  for (const auto& [shard, part_move] : moves_by_shard) {
    for (const MoveTarget& target : part_move.targets) target_shards.insert(target.shard);
    has_key_routing |= part_move.routing == PartMove::Routing::kByKey;
  }

  PartMoves extended_moves;
  for (auto [shard, shard_parts] : partition_parts) {
    auto outgoing_move = moves_by_shard.extract(shard);
    Parts other_parts(shard_parts.begin(), shard_parts.end());
    if (outgoing_move && outgoing_move.mapped().routing != PartMove::Routing::kSingleTarget) {
      outgoing_move.mapped().parts = std::move(other_parts);
    } else if (target_shards.contains(shard) ||
               (has_key_routing && shard_weights[shard.get_index()] > 0)) {
      std::set<std::string_view> outgoing_part_names;
      if (outgoing_move) {
        for (const Part& part : outgoing_move.mapped().parts) outgoing_part_names.insert(part.name);
      }
      std::erase_if(other_parts,
                    [&](const Part& part) { return outgoing_part_names.contains(part.name); });
      if (!other_parts.empty())
        extended_moves.push_back(
            PartMove::create_single_target(shard, std::move(other_parts), shard));
    }
    if (outgoing_move) extended_moves.push_back(std::move(outgoing_move.mapped()));
  }
  return extended_moves;
}

}  // namespace

uint64_t get_total_bytes(const PartMoves& part_moves) {
  auto part_bytes = part_moves | std::views::transform([](const PartMove& part_move) {
                      return get_total_bytes(part_move.parts);
                    });
  return std::ranges::fold_left(part_bytes, uint64_t{0}, std::plus());
}

std::vector<PartMoves> batch_part_moves(PartMoves part_moves, const PartsByShard& parts_by_shard,
                                        const BatchingOptions& options) {
  // `max_unit_bytes` yields enough units to occupy all workers, and its lower bound amortizes the
  // fixed cost of a unit.
  const uint64_t max_unit_bytes = std::clamp(get_total_bytes(part_moves) / 12, 64 * kMiB, 2 * kGiB);
  std::map<std::string, PartMoves, PartitionIdLess> moves_by_partition;
  for (PartMove& part_move : part_moves)
    moves_by_partition[part_move.parts.front().get_partition_id()].push_back(std::move(part_move));
  part_moves = {};

  std::vector<Batch> batches;
  // Small and large parts go into separate batches. Small parts are likely to be merged during the
  // copy, which would invalidate the copy of a large part in the same unit.
  using BatchKey = std::pair<RouteKey, bool>;
  std::map<BatchKey, size_t> open_batch_indices;
  auto add_to_batch = [&](PartMoves move_group, const std::string& partition_id) {
    uint64_t group_bytes = get_total_bytes(move_group);
    BatchKey batch_key(options.collapses_rows ? RouteKey() : get_route_key(move_group.front()),
                       group_bytes < max_unit_bytes / 64);
    auto [batch_it, is_new] = open_batch_indices.try_emplace(batch_key, batches.size());
    if (!is_new) {
      const Batch& batch = batches[batch_it->second];
      is_new = batch.size_bytes + group_bytes > max_unit_bytes ||
               batch.part_count >= kMaxPartsPerUnit ||
               (batch.partition_ids.size() >= options.max_partitions &&
                !batch.partition_ids.contains(partition_id));
    }
    if (is_new) {
      batch_it->second = batches.size();
      batches.emplace_back();
    }
    for (PartMove& part_move : move_group) batches[batch_it->second].add_move(std::move(part_move));
  };

  std::unordered_map<std::string, PartitionParts> parts_by_partition;
  if (options.is_order_sensitive) parts_by_partition = index_parts_by_partition(parts_by_shard);
  while (!moves_by_partition.empty()) {
    auto partition_entry = moves_by_partition.extract(
        options.is_newest_first ? --moves_by_partition.end() : moves_by_partition.begin());
    PartMoves& move_group = partition_entry.mapped();
    if (options.is_order_sensitive)
      move_group =
          add_target_parts(std::move(move_group), parts_by_partition.at(partition_entry.key()),
                           options.shard_weights);
    if (options.collapses_rows) {
      add_to_batch(std::move(move_group), partition_entry.key());
    } else {
      for (PartMove& part_move : move_group)
        add_to_batch({std::move(part_move)}, partition_entry.key());
    }
  }

  std::vector<PartMoves> units;
  for (Batch& batch : batches) {
    for (PartMove& part_move : batch.part_moves) sort_parts(part_move.parts);
    units.push_back(std::move(batch.part_moves));
  }
  return units;
}

}  // namespace shunt::clickhouse
