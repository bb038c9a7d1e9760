#include "sharding/topology/in_flight_tracker.h"

#include <gmock/gmock.h>

namespace shunt::sharding {
namespace {

TEST(InFlightTracker, PauseWaitsForActiveSessionsAndBlocksNewOnes) {
  InFlightTracker tracker;
  InFlightTracker::SessionEntry active_session(tracker);
  InFlightTracker::SessionEntry new_session(tracker);
  ASSERT_TRUE(active_session.try_acquire_tables(get_table_bit("a"), true));
  tracker.pause_tables(get_table_bit("a"));
  EXPECT_FALSE(new_session.try_acquire_tables(get_table_bit("A"), false));
  EXPECT_TRUE(new_session.try_acquire_tables(get_table_bit("b"), true));
  EXPECT_TRUE(active_session.try_acquire_tables(get_table_bit("a"), true));
  EXPECT_FALSE(tracker.is_drained());
  tracker.pause_tables(get_table_bit("a"), true);
  EXPECT_FALSE(active_session.try_acquire_tables(get_table_bit("b"), true));
  active_session.release_tables();
  EXPECT_TRUE(tracker.is_drained());
}

}  // namespace
}  // namespace shunt::sharding
