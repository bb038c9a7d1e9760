#include "clickhouse/model/part.h"

#include <gmock/gmock.h>

#include "base/strings.h"

namespace shunt::clickhouse {
namespace {

TEST(Part, ParsesPartitionBlocksLevelAndVersionFromName) {
  const Part mutated_part{"202401_5_12_2_30"};
  EXPECT_EQ(mutated_part.get_partition_id(), "202401");
  EXPECT_EQ(mutated_part.get_name_prefix(), "202401_5_12");
  EXPECT_EQ(mutated_part.get_min_block(), 5);
  EXPECT_EQ(mutated_part.get_max_block(), 12);
  EXPECT_EQ(mutated_part.get_level(), 2);
  EXPECT_EQ(mutated_part.get_data_version(), 30);
  EXPECT_EQ(Part{"all_7_7_0"}.get_data_version(), 7);
}

TEST(Part, CoversThePartsThatWereMergedIntoIt) {
  const Part merged_part{"1_5_12_2"};
  EXPECT_TRUE(merged_part.covers_part({"1_5_9_1"}));
  EXPECT_TRUE(merged_part.covers_part(merged_part));
  EXPECT_FALSE(merged_part.covers_part({"1_12_13_1"}));
  EXPECT_FALSE(merged_part.covers_part({"2_5_9_1"}));
}

TEST(Part, ContainsAllPartsRequiresEqualHashAndRowCount) {
  const Parts parts = {{"1_1_1_0", 10, 100, "aa"}, {"1_2_2_0", 20, 200, "bb"}};
  EXPECT_TRUE(contains_all_parts(parts, {parts[1]}));
  EXPECT_FALSE(contains_all_parts(parts, {{"1_2_2_0", 20, 200, "cc"}}));
  EXPECT_FALSE(contains_all_parts(parts, {{"1_2_2_0", 21, 200, "bb"}}));
}

TEST(Part, BlocksAndPartitionIdsSortNumerically) {
  Parts parts = {{"2_1_1_0"}, {"1_10_10_0"}, {"1_9_9_0"}};
  sort_parts(parts);
  EXPECT_EQ(join_strings(parts, " ", &Part::name), "1_9_9_0 1_10_10_0 2_1_1_0");
  EXPECT_TRUE(PartitionIdLess()("9", "10"));
  EXPECT_FALSE(PartitionIdLess()("202402", "202401"));
}

}  // namespace
}  // namespace shunt::clickhouse
