#include "sharding/metadata/table_mask.h"

namespace shunt::sharding {

// This hash must be the same in all router versions. It is case-insensitive, since servers may
// ignore the case of table names.
TableMask get_table_bit(std::string_view table) {
  uint64_t hash = 0;
  for (unsigned char character : table) hash = hash * 131 + (character | 0x20U);
  return TableMask{1} << hash % 61;
}

}  // namespace shunt::sharding
