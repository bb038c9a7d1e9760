#include "clickhouse/model/part_move.h"

#include <gmock/gmock.h>

namespace shunt::clickhouse {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(EstimateTargetBytes, SplitIsProportionalToSliceCounts) {
  const PartMove part_move{
      {1}, {{"1_1_1_0", 1, 400}}, PartMove::Routing::kSplit, {{{1}, 1024}, {{3}, 3072}}};
  EXPECT_THAT(estimate_target_bytes(part_move, {1, 1, 1}),
              ElementsAre(Pair(ShardNumber{1}, 100), Pair(ShardNumber{3}, 300)));
}

TEST(EstimateTargetBytes, KeyRoutingIsProportionalToOtherShardWeights) {
  const PartMove part_move{{1}, {{"1_1_1_0", 1, 1000}}, PartMove::Routing::kByKey, {}, 400};
  EXPECT_THAT(
      estimate_target_bytes(part_move, {1, 1, 0, 3}),
      ElementsAre(Pair(ShardNumber{1}, 600), Pair(ShardNumber{2}, 100), Pair(ShardNumber{4}, 300)));
}

}  // namespace
}  // namespace shunt::clickhouse
