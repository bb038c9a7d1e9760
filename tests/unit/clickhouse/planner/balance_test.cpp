#include "clickhouse/planner/balance.h"

#include <gmock/gmock.h>

#include "unit/clickhouse/planner/synthetic_cluster.h"

namespace shunt::clickhouse {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using testing::SizeIs;

double get_size_bytes(const Parts& parts) { return static_cast<double>(get_total_bytes(parts)); }

std::vector<double> compute_target_sizes(const SyntheticCluster& cluster) {
  return compute_weighted_targets(cluster.parts_by_shard, cluster.shard_weights);
}

PartMoves plan_rebalance(const SyntheticCluster& cluster,
                         bool should_keep_partitions_together = false) {
  return plan_balance(cluster.parts_by_shard, compute_target_sizes(cluster),
                      should_keep_partitions_together);
}

PartMoves plan_drain(const SyntheticCluster& cluster, const std::set<ShardNumber>& drained_shards,
                     bool should_keep_partitions_together = false) {
  return plan_balance(
      cluster.parts_by_shard,
      compute_drain_targets(cluster.parts_by_shard, cluster.shard_weights, drained_shards),
      should_keep_partitions_together);
}

bool generate_bool() { return generate_int(0, 1) == 1; }

// Generates a set of shards to drain. It never includes the shard with the highest weight.
std::set<ShardNumber> generate_drained_shards(const SyntheticCluster& cluster) {
  size_t retained_shard_index =
      std::ranges::max_element(cluster.shard_weights) - cluster.shard_weights.begin();
  std::set<ShardNumber> drained_shards;
  for (size_t shard_index = 0; shard_index < cluster.shard_weights.size(); ++shard_index) {
    if (shard_index != retained_shard_index && generate_int(0, 2) == 2)
      drained_shards.insert(ShardNumber::from_index(shard_index));
  }
  return drained_shards;
}

// Generates a cluster in which the first `old_shard_count` shards each have `parts_per_partition`
// parts of every partition, and the remaining shards are empty.
SyntheticCluster generate_expanded_cluster(int old_shard_count, int parts_per_partition,
                                           PartSizeGenerator size_generator) {
  SyntheticCluster cluster(std::vector<uint64_t>(old_shard_count + generate_int(1, 4), 1));
  for (int partition_number = 0, partition_count = generate_int(1, 30);
       partition_number < partition_count; ++partition_number) {
    const uint64_t size_multiplier = generate_int(1, 10);
    for (int part_index = 0; part_index < parts_per_partition; ++part_index) {
      const uint64_t size_bytes = size_multiplier * size_generator.generate_size();
      for (int shard_index = 0; shard_index < old_shard_count; ++shard_index)
        cluster.add_part(shard_index, partition_number, size_bytes);
    }
  }
  return cluster;
}

std::map<std::string, double> get_partition_sizes(const PartsByShard& parts_by_shard) {
  std::map<std::string, double> partition_sizes;
  for (const Parts& parts : parts_by_shard) {
    for (const Part& part : parts)
      partition_sizes[part.get_partition_id()] += static_cast<double>(part.size_bytes);
  }
  return partition_sizes;
}

void assert_within_tolerance(const PartsByShard& parts_by_shard,
                             const std::vector<double>& target_sizes) {
  for (size_t shard_index = 0; shard_index < parts_by_shard.size(); ++shard_index) {
    RC_ASSERT(std::abs(get_size_bytes(parts_by_shard[shard_index]) - target_sizes[shard_index]) <=
              0.05 * target_sizes[shard_index]);
  }
}

TEST(TargetSizes, AreProportionalToShardWeights) {
  SyntheticCluster cluster({1, 3, 0});
  cluster.add_part(2, 1, 400);
  EXPECT_THAT(compute_target_sizes(cluster), ElementsAre(100, 300, 0));
}

TEST(TargetSizes, DrainAssignsBytesToSmallestShardsFirst) {
  SyntheticCluster cluster({1, 1, 1, 1});
  cluster.add_part(0, 1, 900);
  cluster.add_part(1, 1, 100);
  cluster.add_part(2, 1, 200);
  cluster.add_part(3, 1, 300);
  EXPECT_THAT(compute_drain_targets(cluster.parts_by_shard, cluster.shard_weights, {{4}}),
              ElementsAre(900, DoubleNear(300, 0.01), DoubleNear(300, 0.01), 0));
}

TEST(Balance, EachPartIsInAtMostOneMoveAndSlicesSumToSliceCount) {
  EXPECT_TRUE(check_property([] {
    const SyntheticCluster cluster = generate_cluster(generate_bool() ? 1 : kMB);
    const PartMoves part_moves = plan_rebalance(cluster, generate_bool());

    const auto part_names = get_sorted_part_names(part_moves);
    RC_ASSERT(std::ranges::adjacent_find(part_names) == part_names.end());
    for (const PartMove& part_move : part_moves) {
      RC_ASSERT(get_partition_ids(part_move.parts).size() == 1U);
      RC_ASSERT((part_move.routing == PartMove::Routing::kSingleTarget) ==
                (part_move.targets.size() == 1));
      int slice_count = 0;
      double outgoing_bytes = 0;
      for (const MoveTarget& target : part_move.targets) {
        RC_ASSERT(target.slice_count > 0);
        slice_count += target.slice_count;
        if (target.shard != part_move.source_shard)
          outgoing_bytes += get_size_bytes(part_move.parts) * target.slice_count / kSliceCount;
      }
      RC_ASSERT(slice_count == kSliceCount);
      RC_ASSERT(std::abs(static_cast<double>(part_move.outgoing_bytes) - outgoing_bytes) <= 1);
    }
  }));
}

TEST(Balance, MovesBytesOnlyFromShardsAboveTargetToShardsBelowTarget) {
  EXPECT_TRUE(check_property([] {
    const SyntheticCluster cluster = generate_cluster(generate_bool() ? 1 : kMB);
    const auto target_sizes = compute_target_sizes(cluster);
    auto get_excess_bytes = [&](ShardNumber shard) {
      return get_size_bytes(cluster.parts_by_shard[shard.get_index()]) -
             target_sizes[shard.get_index()];
    };

    for (const PartMove& part_move : plan_rebalance(cluster, generate_bool())) {
      RC_ASSERT(get_excess_bytes(part_move.source_shard) > 0);
      for (const MoveTarget& target : part_move.targets)
        RC_ASSERT(target.shard == part_move.source_shard || get_excess_bytes(target.shard) < 0);
    }
  }));
}

TEST(Balance, AppliedPlanIsWithinToleranceAndSecondPlanIsEmpty) {
  EXPECT_TRUE(check_property([] {
    SyntheticCluster cluster = generate_cluster();
    const auto target_sizes = compute_target_sizes(cluster);
    const bool should_keep_partitions_together = generate_bool();

    cluster.parts_by_shard = apply_moves(cluster.parts_by_shard,
                                         plan_rebalance(cluster, should_keep_partitions_together));

    assert_within_tolerance(cluster.parts_by_shard, target_sizes);
    RC_ASSERT(plan_rebalance(cluster, should_keep_partitions_together).empty());
  }));
}

TEST(Balance, MovedBytesExceedDeficitByAtMostThreePercentOfTarget) {
  EXPECT_TRUE(check_property([] {
    const SyntheticCluster cluster = generate_cluster();
    const auto target_sizes = compute_target_sizes(cluster);
    double max_moved_bytes = 0;
    for (size_t shard_index = 0; shard_index < target_sizes.size(); ++shard_index) {
      double deficit_bytes =
          target_sizes[shard_index] - get_size_bytes(cluster.parts_by_shard[shard_index]);
      if (deficit_bytes > 0) max_moved_bytes += deficit_bytes + 0.03 * target_sizes[shard_index];
    }

    double moved_bytes = 0;
    for (const PartMove& part_move : plan_rebalance(cluster, generate_bool())) {
      moved_bytes += static_cast<double>(part_move.outgoing_bytes);
    }

    RC_ASSERT(moved_bytes <= max_moved_bytes);
  }));
}

TEST(Balance, NewShardReceivesAtLeast45PercentOfIdealBytesOfSignificantPartitions) {
  EXPECT_TRUE(check_property([] {
    const int old_shard_count = generate_int(1, 8);
    const int parts_per_partition = generate_int(1, 6);
    const SyntheticCluster cluster = generate_expanded_cluster(old_shard_count, parts_per_partition,
                                                               PartSizeGenerator(kMB / 10));
    const auto partition_sizes = get_partition_sizes(cluster.parts_by_shard);
    const auto shard_count = static_cast<double>(cluster.parts_by_shard.size());
    const double total_bytes = compute_target_sizes(cluster).front() * shard_count;

    const PartsByShard final_parts =
        apply_moves(cluster.parts_by_shard, plan_rebalance(cluster, generate_bool()));

    for (size_t shard_index = old_shard_count; shard_index < final_parts.size(); ++shard_index) {
      auto actual_sizes = get_partition_sizes({final_parts[shard_index]});
      for (const auto& [partition_id, size_bytes] : partition_sizes) {
        if (partition_id != partition_sizes.rbegin()->first && size_bytes < total_bytes * 0.0101)
          continue;
        RC_ASSERT(actual_sizes[partition_id] >= 0.45 * size_bytes / shard_count);
      }
    }
  }));
}

TEST(Balance, ManySmallPartsAreMovedWithoutSplits) {
  EXPECT_TRUE(check_property([] {
    const int old_shard_count = generate_int(1, 4);
    SyntheticCluster cluster(std::vector<uint64_t>(old_shard_count + generate_int(1, 3), 1));
    std::mt19937 random_engine(generate_int(0, 1'000'000));
    const int partition_count = generate_int(1, 10);
    for (int part_index = 0; part_index < 400; ++part_index) {
      cluster.add_part(part_index % old_shard_count, part_index * partition_count / 400,
                       kMB + random_engine() % kMB);
    }

    const PartMoves part_moves = plan_rebalance(cluster);

    RC_ASSERT(!part_moves.empty());
    for (const PartMove& part_move : part_moves)
      RC_ASSERT(part_move.routing == PartMove::Routing::kSingleTarget);
  }));
}

TEST(Balance, KeepPartitionsTogetherPutsAllPartsOfShardPartitionInOneMove) {
  EXPECT_TRUE(check_property([] {
    const SyntheticCluster cluster = generate_cluster();
    for (const PartMove& part_move : plan_rebalance(cluster, true)) {
      auto partition_parts = std::ranges::equal_range(
          cluster.parts_by_shard[part_move.source_shard.get_index()],
          part_move.parts.front().get_partition_id(), {}, &Part::get_partition_id);
      RC_ASSERT(std::ranges::equal(part_move.parts, partition_parts));
    }
  }));
}

TEST(Balance, SingleLargePartIsSplitOnceAcrossAllShards) {
  SyntheticCluster cluster({1, 1, 2});
  cluster.add_part(0, 1, 4096 * kMB);

  const PartMoves part_moves = plan_rebalance(cluster);

  ASSERT_THAT(part_moves, SizeIs(1));
  EXPECT_THAT(part_moves[0].targets,
              ElementsAre(MoveTarget{{1}, 1024}, MoveTarget{{2}, 1024}, MoveTarget{{3}, 2048}));
  EXPECT_EQ(part_moves[0].outgoing_bytes, 3072 * kMB);
}

TEST(Balance, PartExceedingQuotaWithinToleranceIsNotSplit) {
  SyntheticCluster cluster({1, 1});
  cluster.add_part(0, 1, 1010 * kMB);
  cluster.add_part(0, 1, 1005 * kMB);
  EXPECT_THAT(plan_rebalance(cluster),
              ElementsAre(Field(&PartMove::routing, PartMove::Routing::kSingleTarget)));
}

TEST(Balance, SmallPartitionsMoveUnsplitAndUniformlyAcrossDateRange) {
  SyntheticCluster cluster({1, 1, 1});
  for (int day = 0; day < 3000; ++day) cluster.add_part(day % 2, day, kMB);

  std::vector<double> move_counts_per_100_days(30);
  for (const PartMove& part_move : plan_rebalance(cluster)) {
    int day = std::stoi(part_move.parts.front().get_partition_id()) -
              std::stoi(SyntheticCluster::format_partition_id(0));
    EXPECT_TRUE(part_move.routing == PartMove::Routing::kSingleTarget || day == 2999) << day;
    ++move_counts_per_100_days[day / 100];
  }

  EXPECT_THAT(move_counts_per_100_days, Each(DoubleNear(33, 4)));
}

TEST(Balance, OldPartitionIsSplitOnlyIfBytesPerShardExceedThreshold) {
  auto count_splits = [](uint64_t part_bytes) {
    SyntheticCluster cluster(std::vector<uint64_t>(21, 1));
    for (int day = 0; day < 2100; ++day) cluster.add_part(day % 20, day, part_bytes);
    return std::ranges::count(plan_rebalance(cluster), PartMove::Routing::kSplit,
                              &PartMove::routing);
  };
  EXPECT_LE(count_splits(500 * kMB), 2);
  EXPECT_EQ(count_splits(5000 * kMB), 2100);
}

TEST(Balance, PlanIsEmptyIfWithinToleranceOrPartIsTooSmallToSplit) {
  SyntheticCluster cluster({1, 1});
  EXPECT_THAT(plan_rebalance(cluster), IsEmpty());
  cluster.add_part(0, 1, 5000);
  EXPECT_THAT(plan_rebalance(cluster), IsEmpty());
  cluster.add_part(0, 1, 104 * kMB);
  cluster.add_part(1, 1, 96 * kMB);
  EXPECT_THAT(plan_rebalance(cluster), IsEmpty());
}

TEST(Drain, EmptiesDrainedShardsAndMovesNothingFromOtherShards) {
  EXPECT_TRUE(check_property([] {
    const SyntheticCluster cluster = generate_cluster(*rc::gen::element<uint64_t>(0, 1, 1000, kMB));
    const auto drained_shards = generate_drained_shards(cluster);

    const PartMoves part_moves = plan_drain(cluster, drained_shards, generate_bool());

    for (const PartMove& part_move : part_moves) {
      RC_ASSERT(drained_shards.contains(part_move.source_shard));
      for (const MoveTarget& target : part_move.targets)
        RC_ASSERT(cluster.shard_weights[target.shard.get_index()] > 0U);
    }
    const PartsByShard final_parts = apply_moves(cluster.parts_by_shard, part_moves);
    for (ShardNumber shard_index : drained_shards)
      RC_ASSERT(final_parts[shard_index.get_index()].empty());
  }));
}

TEST(Drain, RemainingShardsEndWithinToleranceOfTargets) {
  EXPECT_TRUE(check_property([] {
    const SyntheticCluster cluster = generate_cluster();
    const auto drained_shards = generate_drained_shards(cluster);
    assert_within_tolerance(
        apply_moves(cluster.parts_by_shard, plan_drain(cluster, drained_shards, generate_bool())),
        compute_drain_targets(cluster.parts_by_shard, cluster.shard_weights, drained_shards));
  }));
}

TEST(Drain, DoesNotSplitIfDestinationsAlreadyStoreThePartition) {
  SyntheticCluster cluster({1, 1, 1, 1});
  for (int month = 0; month < 12; ++month) {
    for (size_t shard_index = 0; shard_index < 4; ++shard_index)
      cluster.add_part(shard_index, month, 1000 * kMB);
  }

  const PartMoves part_moves = plan_drain(cluster, {{4}});

  EXPECT_THAT(part_moves, SizeIs(12));
  EXPECT_THAT(part_moves, Each(Field(&PartMove::routing, PartMove::Routing::kSingleTarget)));
}

}  // namespace
}  // namespace shunt::clickhouse
