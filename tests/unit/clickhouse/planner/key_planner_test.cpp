#include "clickhouse/planner/key_planner.h"

#include <gmock/gmock.h>

#include "unit/clickhouse/planner/synthetic_cluster.h"

namespace shunt::clickhouse {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

TEST(KeyPlanner, RoutesPartToSingleOwnerOrElseByKey) {
  SyntheticCluster cluster({1, 1});
  cluster.add_part(0, 1, kMB);
  const Part placed_part = cluster.add_part(0, 1, kMB);
  const Part misplaced_part = cluster.add_part(0, 1, kMB);
  const Part mixed_part = cluster.add_part(1, 1, 399'900);
  const PartPlacements placements = {
      {{placed_part.name, {0, ShardNumber{1}}},
       {misplaced_part.name, {misplaced_part.row_count, ShardNumber{2}}}},
      {{mixed_part.name, {mixed_part.row_count / 4}}}};

  const PartMoves part_moves = plan_moves_by_key(cluster.parts_by_shard, placements);

  ASSERT_THAT(part_moves, SizeIs(2));
  EXPECT_THAT(part_moves[0].parts, ElementsAre(misplaced_part));
  EXPECT_THAT(part_moves[0].targets, ElementsAre(MoveTarget{{2}, kSliceCount}));
  EXPECT_EQ(part_moves[0].outgoing_bytes, kMB);
  EXPECT_THAT(part_moves[1].parts, ElementsAre(mixed_part));
  EXPECT_EQ(part_moves[1].routing, PartMove::Routing::kByKey);
  EXPECT_EQ(part_moves[1].outgoing_bytes, 99'975U);
}

}  // namespace
}  // namespace shunt::clickhouse
