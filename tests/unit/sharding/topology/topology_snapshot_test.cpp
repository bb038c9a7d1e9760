#include "sharding/topology/topology_snapshot.h"

#include <gmock/gmock.h>

namespace shunt::sharding {
namespace {

class ShardStatusTest : public testing::Test {
 protected:
  NodeStatus make_node_status(uint16_t port, bool is_writable,
                              const ShardMetadata& metadata = {.version = 1}) const {
    return {{.host = "h", .port = port},
            now,
            true,
            "",
            is_writable,
            std::make_shared<ShardMetadata>(metadata)};
  }
  ShardStatus compute_shard_status(const std::vector<NodeStatus>& node_statuses,
                                   const ShardStatus& previous_status = {}) const {
    return ShardStatus::from_node_statuses(ShardId{0}, node_statuses, routing_schema,
                                           previous_status, now);
  }

  const Clock::time_point now = Clock::now();
  const RoutingSchema routing_schema{{.version = 1},
                                     Catalog(std::make_shared<ShardMap>(), nullptr)};
};

TEST_F(ShardStatusTest, ReadsStayOnThePreviousNodeUnlessExactlyOneNodeIsWritable) {
  const ShardStatus initial_status =
      compute_shard_status({make_node_status(1, false), make_node_status(2, true)});
  EXPECT_TRUE(initial_status.is_writable && initial_status.node->port == 2);
  for (bool is_writable : {false, true}) {
    const ShardStatus ambiguous_status = compute_shard_status(
        {make_node_status(1, is_writable), make_node_status(2, is_writable)}, initial_status);
    EXPECT_TRUE(!ambiguous_status.is_writable && ambiguous_status.node->port == 2);
    EXPECT_FALSE(
        compute_shard_status({make_node_status(1, is_writable), make_node_status(2, is_writable)})
            .node);
  }
}

TEST_F(ShardStatusTest, ShardIsNotWritableUntilAllNodesHaveBeenPolled) {
  EXPECT_FALSE(
      compute_shard_status({make_node_status(1, true), {.poll_time = now, .error = "not yet"}})
          .is_writable);
  EXPECT_TRUE(compute_shard_status({make_node_status(1, true),
                                    {.poll_time = now, .was_polled = true, .error = "down"}})
                  .is_writable);
}

TEST_F(ShardStatusTest, NodeServesOnlyWithinItsLeaseAndWithMatchingMetadata) {
  EXPECT_TRUE(compute_shard_status({make_node_status(1, true)}).is_serving(now));
  EXPECT_FALSE(compute_shard_status({make_node_status(1, true)}).is_serving(now + kLeaseDuration));
  for (const ShardMetadata& mismatched_metadata :
       {ShardMetadata{.version = 2}, ShardMetadata{.version = 1, .schema_epoch = 1},
        ShardMetadata{.cluster_id = "other", .version = 1},
        ShardMetadata{.shard = ShardId{1}, .version = 1}}) {
    EXPECT_FALSE(
        compute_shard_status({make_node_status(1, true, mismatched_metadata)}).is_serving(now));
  }
}

}  // namespace
}  // namespace shunt::sharding
