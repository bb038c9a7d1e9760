#pragma once

#include <compare>
#include <cstddef>

namespace shunt::clickhouse {

// A 1-based shard number, as in the column shard_num of system.clusters.
struct ShardNumber {
  int value = 0;

  static ShardNumber from_index(size_t index) { return {static_cast<int>(index) + 1}; }
  size_t get_index() const { return value - 1; }
  auto operator<=>(const ShardNumber&) const = default;
};

}  // namespace shunt::clickhouse
