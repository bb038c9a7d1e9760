#pragma once

#include <cstdint>
#include <string_view>

namespace shunt::sharding {

// A set of tables, each hashed to one bit. A hash collision only pauses an additional table.
using TableMask = uint64_t;
constexpr TableMask kAnyTransactionBit = TableMask{1} << 63;
// In a pending pause mask, this bit means that a restore is replacing the masked tables.
constexpr TableMask kRestoreBit = TableMask{1} << 62;
TableMask get_table_bit(std::string_view table);

template <typename Tables>
TableMask get_table_mask(const Tables& tables) {
  TableMask table_mask = 0;
  for (const auto& table : tables) table_mask |= get_table_bit(table);
  return table_mask;
}

}  // namespace shunt::sharding
