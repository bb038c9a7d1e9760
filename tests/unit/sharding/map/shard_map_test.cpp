#include "sharding/map/shard_map.h"

#include <gmock/gmock.h>

#include <random>

#include "unit/sharding/map/example_map.h"

namespace shunt::sharding {
namespace {

TEST(Placement, OwnersOfARangeEqualTheOwnersOfItsIndividualKeys) {
  std::mt19937 random_engine(6);
  auto multiply_by_half = [](int half_count) {
    return parse_decimal(std::to_string(half_count * 5) + "e-1");
  };
  for (int iteration = 0; iteration < 2000; ++iteration) {
    Placement placement;
    for (int cursor = -20; cursor < 20; cursor += 1 + static_cast<int>(random_engine() % 3)) {
      const int min_key = std::exchange(cursor, cursor + static_cast<int>(random_engine() % 5));
      placement.ranges.push_back({multiply_by_half(min_key), multiply_by_half(cursor),
                                  static_cast<ShardId>(1 + random_engine() % 9)});
    }
    const int min_key = static_cast<int>(random_engine() % 50) - 25;
    const int max_key = min_key + static_cast<int>(random_engine() % 12) - 1;
    ShardSet expected_shards;
    for (int key = min_key; key <= max_key; ++key) {
      if (key % 2 == 0) expected_shards.add(placement.get_owner(multiply_by_half(key)));
    }
    EXPECT_EQ(
        placement
            .get_owners(multiply_by_half(min_key), multiply_by_half(max_key), parse_decimal("1"))
            .to_vector(),
        expected_shards.to_vector());
  }
}

}  // namespace
}  // namespace shunt::sharding
