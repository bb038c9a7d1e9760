#pragma once

#include <rapidcheck.h>

#include <cmath>
#include <cstdlib>
#include <format>
#include <map>
#include <random>

#include "clickhouse/model/part_move.h"

// This file generates synthetic clusters for the planner tests and simulates the effect of a plan.
namespace shunt::clickhouse {

// Checks `property` with a fixed seed. Set the environment variable RC_PARAMS to change the seed or
// the number of cases.
template <typename Property>
bool check_property(Property property) {
  setenv("RC_PARAMS", "seed=1 max_success=100", 0);
  return rc::check(property);
}

// Generates an integer in the inclusive range [min_value, max_value].
inline int generate_int(int min_value, int max_value) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(min_value, max_value + 1));
}

constexpr uint64_t kMB = 1'000'000;

struct SyntheticCluster {
  explicit SyntheticCluster(std::vector<uint64_t> weights)
      : shard_weights(std::move(weights)), parts_by_shard(shard_weights.size()) {}

  // Adds a part to `shard_index`. Calls must be in ascending order of `partition_number`. Each row
  // occupies 100 bytes, so a part of 0.1 MB has enough rows to be split.
  Part add_part(size_t shard_index, int partition_number, uint64_t size_bytes) {
    ++last_block_number;
    return parts_by_shard[shard_index].emplace_back(
        Part{std::format("{0}_{1}_{1}_0", format_partition_id(partition_number), last_block_number),
             size_bytes / 100 + 1, size_bytes});
  }
  static std::string format_partition_id(int partition_number) {
    return std::to_string(100'000 + partition_number);
  }

  std::vector<uint64_t> shard_weights;
  PartsByShard parts_by_shard;
  int last_block_number = 0;
};

// Generates part sizes from `min_bytes` up to a random multiple of it, between 1 and 1000.
class PartSizeGenerator {
 public:
  explicit PartSizeGenerator(uint64_t min_bytes) : min_bytes_(static_cast<double>(min_bytes)) {}
  uint64_t generate_size() {
    return static_cast<uint64_t>(min_bytes_ *
                                 std::pow(max_ratio_, exponent_distribution_(random_engine_)));
  }

 private:
  double min_bytes_;
  double max_ratio_ = *rc::gen::element(1.0, 1.2, 10.0, 1000.0);
  std::mt19937 random_engine_{static_cast<unsigned>(generate_int(0, 1'000'000))};
  std::uniform_real_distribution<double> exponent_distribution_;
};

// Generates a cluster of 1 to 12 shards. Some shards may be empty or have weight 0.
inline SyntheticCluster generate_cluster(uint64_t min_part_bytes = kMB / 10) {
  std::vector<uint64_t> shard_weights(generate_int(1, 12));
  for (uint64_t& weight : shard_weights) weight = *rc::gen::element(1, 1, 1, 0, 2, 5);
  shard_weights[generate_int(1, static_cast<int>(shard_weights.size())) - 1] = generate_int(1, 3);
  SyntheticCluster cluster(shard_weights);

  std::vector<unsigned> max_part_counts(shard_weights.size());
  const int partition_count = generate_int(0, 24) == 24 ? 2000 : generate_int(1, 20);
  for (unsigned& max_part_count : max_part_counts)
    max_part_count = generate_int(0, partition_count > 20 ? 1 : 5);
  PartSizeGenerator size_generator(min_part_bytes);
  std::mt19937 random_engine(generate_int(0, 1'000'000));
  for (int partition_number = 0; partition_number < partition_count; ++partition_number) {
    for (size_t shard_index = 0; shard_index < shard_weights.size(); ++shard_index) {
      for (auto remaining_count = random_engine() % (max_part_counts[shard_index] + 1);
           remaining_count > 0; --remaining_count) {
        cluster.add_part(shard_index, partition_number, size_generator.generate_size());
      }
    }
  }
  if (generate_int(0, 4) == 4)
    cluster.add_part(random_engine() % shard_weights.size(), partition_count, 500'000 * kMB);
  return cluster;
}

inline std::vector<std::string> get_sorted_part_names(const PartMoves& part_moves) {
  std::vector<std::string> part_names;
  for (const PartMove& part_move : part_moves) {
    for (const Part& part : part_move.parts) part_names.push_back(part.name);
  }
  std::ranges::sort(part_names);
  return part_names;
}

// Returns `parts_by_shard` after `part_moves` are applied, assuming that rewritten rows keep their
// size.
inline PartsByShard apply_moves(PartsByShard parts_by_shard, const PartMoves& part_moves) {
  const auto moved_part_names = get_sorted_part_names(part_moves);
  for (Parts& parts : parts_by_shard) {
    std::erase_if(parts, [&](const Part& part) {
      return std::ranges::binary_search(moved_part_names, part.name);
    });
  }
  for (const PartMove& part_move : part_moves) {
    for (const MoveTarget& target : part_move.targets) {
      for (const Part& part : part_move.parts) {
        parts_by_shard[target.shard.get_index()].push_back(
            {part.name, part.row_count * target.slice_count / kSliceCount,
             part.size_bytes * target.slice_count / kSliceCount});
      }
    }
  }
  for (Parts& parts : parts_by_shard) std::ranges::stable_sort(parts, {}, &Part::name);
  return parts_by_shard;
}

}  // namespace shunt::clickhouse
