#include "clickhouse/planner/batching.h"

#include <gmock/gmock.h>

#include "clickhouse/planner/balance.h"
#include "clickhouse/planner/key_planner.h"
#include "unit/clickhouse/planner/synthetic_cluster.h"

namespace shunt::clickhouse {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

// Generates placements in which each part has no misplaced rows, belongs entirely on another shard,
// or has rows for several shards.
PartPlacements generate_placements(const SyntheticCluster& cluster) {
  std::mt19937 random_engine(generate_int(0, 1'000'000));
  const unsigned placement_kind_count = generate_int(1, 4);
  PartPlacements placements(cluster.parts_by_shard.size());
  for (size_t shard_index = 0; shard_index < cluster.parts_by_shard.size(); ++shard_index) {
    for (const Part& part : cluster.parts_by_shard[shard_index]) {
      const size_t other_shard_index = random_engine() % cluster.parts_by_shard.size();
      if (random_engine() % placement_kind_count == 1) {
        placements[shard_index][part.name] = {part.row_count / 2};
      } else if (other_shard_index != shard_index && cluster.shard_weights[other_shard_index] > 0) {
        placements[shard_index][part.name] = {part.row_count,
                                              ShardNumber::from_index(other_shard_index)};
      }
    }
  }
  return placements;
}

// A random plan from plan_moves_by_key() or plan_balance(), with the units that it is batched into.
struct BatchedPlan {
  BatchedPlan(bool collapses_rows, bool is_order_sensitive)
      : options{cluster.shard_weights, collapses_rows, is_order_sensitive, generate_int(0, 1) == 0,
                static_cast<size_t>(generate_int(1, 8))},
        part_moves(generate_int(0, 1) == 0
                       ? plan_moves_by_key(cluster.parts_by_shard, generate_placements(cluster))
                       : plan_balance(cluster.parts_by_shard,
                                      compute_weighted_targets(cluster.parts_by_shard,
                                                               cluster.shard_weights),
                                      collapses_rows)),
        units(batch_part_moves(part_moves, cluster.parts_by_shard, options)) {}

  static BatchedPlan generate_plan() {
    int engine_kind = generate_int(0, 2);
    return {engine_kind > 0, engine_kind > 1};
  }

  PartMoves get_batched_moves() const {
    PartMoves batched_moves;
    for (const PartMoves& unit : units)
      batched_moves.insert(batched_moves.end(), unit.begin(), unit.end());
    return batched_moves;
  }

  SyntheticCluster cluster = generate_cluster();
  BatchingOptions options;
  PartMoves part_moves;
  std::vector<PartMoves> units;
};

std::set<std::string> get_unit_partition_ids(const PartMoves& unit) {
  std::set<std::string> partition_ids;
  for (const PartMove& part_move : unit) partition_ids.merge(get_partition_ids(part_move.parts));
  return partition_ids;
}

auto get_routes_by_part(const PartMoves& part_moves) {
  std::map<std::string, std::tuple<ShardNumber, PartMove::Routing, std::vector<MoveTarget>>> routes;
  for (const PartMove& part_move : part_moves) {
    for (const Part& part : part_move.parts)
      routes[part.name] = {part_move.source_shard, part_move.routing, part_move.targets};
  }
  return routes;
}

uint64_t get_outgoing_bytes(const PartMoves& part_moves) {
  uint64_t outgoing_bytes = 0;
  for (const PartMove& part_move : part_moves) outgoing_bytes += part_move.outgoing_bytes;
  return outgoing_bytes;
}

TEST(Batching, PreservesEachPartAndItsRoute) {
  EXPECT_TRUE(check_property([] {
    const BatchedPlan plan(generate_int(0, 1) == 1, false);
    const PartMoves batched_moves = plan.get_batched_moves();
    RC_ASSERT(get_sorted_part_names(batched_moves) == get_sorted_part_names(plan.part_moves));
    RC_ASSERT(get_routes_by_part(batched_moves) == get_routes_by_part(plan.part_moves));
    RC_ASSERT(get_outgoing_bytes(batched_moves) == get_outgoing_bytes(plan.part_moves));
  }));
}

TEST(Batching, UnitsHaveRequestedOrderAndRespectMaxPartitions) {
  EXPECT_TRUE(check_property([] {
    const auto plan = BatchedPlan::generate_plan();
    std::vector<std::string> first_partition_ids;
    for (const PartMoves& unit : plan.units) {
      const auto partition_ids = get_unit_partition_ids(unit);
      RC_ASSERT(!partition_ids.empty() && partition_ids.size() <= plan.options.max_partitions);
      first_partition_ids.push_back(plan.options.is_newest_first ? *partition_ids.rbegin()
                                                                 : *partition_ids.begin());
    }
    if (plan.options.is_newest_first) std::ranges::reverse(first_partition_ids);
    RC_ASSERT(std::ranges::is_sorted(first_partition_ids));
  }));
}

TEST(Batching, CollapsingEnginePutsEachPartitionInOneUnit) {
  EXPECT_TRUE(check_property([] {
    const BatchedPlan plan(true, generate_int(0, 1) == 1);
    std::set<std::string> seen_partition_ids;
    for (const PartMoves& unit : plan.units) {
      for (const std::string& partition_id : get_unit_partition_ids(unit))
        RC_ASSERT(seen_partition_ids.insert(partition_id).second);
    }
  }));
}

TEST(Batching, OrderSensitiveUnitIncludesPartsOnTargetShards) {
  EXPECT_TRUE(check_property([] {
    const BatchedPlan plan(true, true);
    const PartMoves batched_moves = plan.get_batched_moves();
    const auto part_names = get_sorted_part_names(batched_moves);
    RC_ASSERT(std::ranges::adjacent_find(part_names) == part_names.end());
    RC_ASSERT(std::ranges::includes(part_names, get_sorted_part_names(plan.part_moves)));
    RC_ASSERT(get_outgoing_bytes(batched_moves) == get_outgoing_bytes(plan.part_moves));

    std::set<std::pair<ShardNumber, std::string>> target_partitions;
    for (const PartMove& part_move : batched_moves) {
      const auto partition_ids = get_partition_ids(part_move.parts);
      for (auto [target_shard, outgoing_bytes] :
           estimate_target_bytes(part_move, plan.cluster.shard_weights)) {
        for (const std::string& partition_id : partition_ids)
          target_partitions.emplace(target_shard, partition_id);
      }
    }
    for (size_t shard_index = 0; shard_index < plan.cluster.parts_by_shard.size(); ++shard_index) {
      for (const Part& part : plan.cluster.parts_by_shard[shard_index]) {
        if (!target_partitions.contains(
                {ShardNumber::from_index(shard_index), part.get_partition_id()}))
          continue;
        RC_ASSERT(std::ranges::binary_search(part_names, part.name));
      }
    }
  }));
}

TEST(Batching, OrderSensitiveShardWithDifferentRoutesIsRoutedByKey) {
  SyntheticCluster cluster({1, 1, 1});
  const Parts source_parts = {cluster.add_part(0, 1, kMB), cluster.add_part(0, 1, kMB),
                              cluster.add_part(0, 1, kMB)};
  const Part target_part = cluster.add_part(1, 1, kMB);
  cluster.add_part(1, 2, kMB);

  const auto units = batch_part_moves({PartMove::create_single_target({1}, {source_parts[2]}, {2}),
                                       PartMove::create_single_target({1}, {source_parts[0]}, {3})},
                                      cluster.parts_by_shard, {cluster.shard_weights, true, true});

  ASSERT_THAT(units, ElementsAre(SizeIs(2)));
  EXPECT_EQ(units[0][0].routing, PartMove::Routing::kByKey);
  EXPECT_EQ(units[0][0].parts, source_parts);
  EXPECT_THAT(units[0][1].parts, ElementsAre(target_part));
  EXPECT_THAT(units[0][1].targets, ElementsAre(MoveTarget{{2}}));
}

TEST(Batching, SmallPartsAreBatchedInBlockOrderSeparatelyFromLargeParts) {
  SyntheticCluster cluster({1, 1});
  cluster.last_block_number = 8;
  const Parts parts = {cluster.add_part(0, 1, 1000), cluster.add_part(0, 1, 1000),
                       cluster.add_part(0, 1, 30 * kMB)};
  PartMoves part_moves;
  for (size_t i : {1, 2, 0})
    part_moves.push_back(PartMove::create_single_target({1}, {parts[i]}, {2}));

  const auto units = batch_part_moves(part_moves, cluster.parts_by_shard, {cluster.shard_weights});

  ASSERT_THAT(units, ElementsAre(SizeIs(1), SizeIs(1)));
  EXPECT_THAT(units[0][0].parts, ElementsAre(parts[0], parts[1]));
  EXPECT_THAT(units[1][0].parts, ElementsAre(parts[2]));
}

}  // namespace
}  // namespace shunt::clickhouse
