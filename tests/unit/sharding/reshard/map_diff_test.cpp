#include "sharding/reshard/map_diff.h"

#include <gmock/gmock.h>

#include <random>

namespace shunt::sharding {
namespace {

constexpr int kKeyCount = 40;

Decimal to_key(int key) { return Decimal::parse(std::to_string(key)).value(); }

ShardMap make_random_map(std::mt19937& random_engine) {
  auto pick_random_shard = [&] { return static_cast<ShardId>(random_engine() % 4); };
  Placement placement{pick_random_shard()};
  for (int lower_bound = 0, upper_bound = 0; lower_bound < kKeyCount;
       lower_bound = upper_bound + 1) {
    upper_bound = lower_bound + static_cast<int>(random_engine() % 12);
    if (random_engine() % 3 != 0)
      placement.ranges.push_back({to_key(lower_bound), to_key(upper_bound), pick_random_shard()});
  }
  ShardMap map{.rules = {{"t", {"k", placement}}}};
  for (int shard = 0; shard < 4; ++shard) map.shards[ShardId{shard}];
  return map;
}

TEST(MapDiff, RowMovesForRandomMapsEqualShardPairsOfKeysWhoseOwnerChanges) {
  std::mt19937 random_engine(1);
  for (int iteration = 0; iteration < 1000; ++iteration) {
    const MapDiff map_diff{make_random_map(random_engine), make_random_map(random_engine)};
    std::set<RowMove> expected_moves;
    for (int key = -1; key < 2 * kKeyCount; ++key) {
      const RowMove row_move{"t", map_diff.old_map.rules.at("t").placement.get_owner(to_key(key)),
                             map_diff.new_map.rules.at("t").placement.get_owner(to_key(key))};
      if (row_move.source_shard != row_move.target_shard) expected_moves.insert(row_move);
    }
    const std::vector<RowMove> actual_moves =
        map_diff.compute_row_moves([](auto&) { return to_key(1); });
    ASSERT_EQ(std::set(actual_moves.begin(), actual_moves.end()), expected_moves)
        << map_diff.old_map.to_json() << map_diff.new_map.to_json();
  }
}

}  // namespace
}  // namespace shunt::sharding
