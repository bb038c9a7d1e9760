#include "clickhouse/job/load_monitor.h"

#include <gmock/gmock.h>

#include "base/units.h"

namespace shunt::clickhouse {
namespace {

using namespace std::chrono_literals;
using Level = job::LoadStatus::Level;

Level get_load_level(const NodeLoad& node_load) { return evaluate_node_load(node_load, 60s).level; }

TEST(NodeLoadStatus, ThrottlesAtHalfOfLimitAndPausesAtLimit) {
  EXPECT_EQ(get_load_level({.replication_lag = 30s}), Level::kNormal);
  EXPECT_EQ(get_load_level({.replication_lag = 31s}), Level::kSlowDown);
  EXPECT_EQ(get_load_level({.replication_lag = 61s}), Level::kPause);

  EXPECT_EQ(get_load_level({.max_partition_part_count = 499}), Level::kNormal);
  EXPECT_EQ(get_load_level({.max_partition_part_count = 500}), Level::kSlowDown);
  EXPECT_EQ(get_load_level({.max_partition_part_count = 1000}), Level::kPause);
  EXPECT_EQ(get_load_level({.max_partition_part_count = 1000, .parts_to_delay_insert = 0}),
            Level::kNormal);

  EXPECT_EQ(get_load_level({.disk_space = DiskSpace{4 * kGiB, 1000 * kGiB}}), Level::kNormal);
  EXPECT_EQ(get_load_level({.disk_space = DiskSpace{3 * kGiB, 1000 * kGiB}}), Level::kSlowDown);
  EXPECT_EQ(get_load_level({.disk_space = DiskSpace{kGiB, 1000 * kGiB}}), Level::kPause);
  EXPECT_EQ(get_load_level({.disk_space = DiskSpace{kGiB, 10 * kGiB}}), Level::kNormal);
}

TEST(NodeLoadStatus, MergeBacklogThrottlesAndReadOnlyReplicaPauses) {
  EXPECT_EQ(get_load_level({.merge_count = 15}), Level::kNormal);
  EXPECT_EQ(get_load_level({.merge_count = 1000}), Level::kSlowDown);
  EXPECT_EQ(get_load_level({.is_read_only = true}), Level::kPause);
}

TEST(NodeLoadStatus, ReasonContainsNodeNameAndMostSevereCondition) {
  const job::LoadStatus load_status = evaluate_node_load(
      {.node_name = "ch-2", .max_partition_part_count = 1200, .replication_lag = 40s}, 60s);
  EXPECT_EQ(load_status.level, Level::kPause);
  EXPECT_EQ(load_status.reason,
            "ch-2 has 1200 parts in one partition (parts_to_delay_insert = 1000)");
  EXPECT_EQ(evaluate_node_load({.node_name = "ch-2", .replication_lag = 499'747h}, 60s).reason,
            "ch-2 has not loaded its replication queue since it started");
}

}  // namespace
}  // namespace shunt::clickhouse
