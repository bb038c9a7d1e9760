#pragma once

#include <cstdint>

#include "base/json_fields.h"

namespace shunt {

// An additive checksum of a set of rows. It is independent of row order and grouping, and duplicate
// rows do not cancel out. It detects accidental corruption, not deliberate collisions.
struct Checksum {
  uint64_t row_count = 0;
  uint64_t hash_sum = 0;

  Checksum& operator+=(const Checksum& other) {
    row_count += other.row_count;
    hash_sum += other.hash_sum;
    return *this;
  }
  bool operator==(const Checksum&) const = default;
};

constexpr auto get_json_fields(std::type_identity<Checksum>) {
  return std::tuple{JsonField{"rows", &Checksum::row_count}, JsonField{"sum", &Checksum::hash_sum}};
}

}  // namespace shunt
