#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace shunt::clickhouse {

struct Part {
  std::string name;  // <partition ID>_<min block>_<max block>_<level>[_<mutation version>]
  uint64_t row_count = 0;
  uint64_t size_bytes = 0;
  std::string hash;  // The hash of all its files. Empty if the server does not report it.
  std::string uuid;  // Empty if the part has no UUID.

  std::string get_partition_id() const { return name.substr(0, name.find('_')); }
  // Returns `name` up to and including the max block number. A mutation preserves this prefix, but
  // a merge with another part changes it.
  std::string get_name_prefix() const;
  int64_t get_min_block() const { return get_name_field(1); }
  int64_t get_max_block() const { return get_name_field(2); }
  // Returns the block number of the part's last mutation, or its min block if it has none.
  int64_t get_data_version() const;
  int64_t get_level() const { return get_name_field(3); }
  bool covers_part(const Part& other_part) const;

  bool operator==(const Part&) const = default;

 private:
  int64_t get_name_field(size_t index) const;
};

using Parts = std::vector<Part>;

uint64_t get_total_bytes(const Parts& parts);
uint64_t get_total_rows(const Parts& parts);
// Returns whether `parts` contains each of `expected_parts` with equal name, row count and hash.
bool contains_all_parts(const Parts& parts, const Parts& expected_parts);
// Returns the element of `parts` whose block range contains that of `part`, or null. `parts` is
// sorted by partition.
const Part* find_covering_part(const Parts& parts, const Part& part);
std::set<std::string> get_partition_ids(const Parts& parts);

// Orders partition IDs by length and then lexicographically, so that numbers and dates ascend.
struct PartitionIdLess {
  bool operator()(std::string_view lhs, std::string_view rhs) const {
    return lhs.size() != rhs.size() ? lhs.size() < rhs.size() : lhs < rhs;
  }
};

// Sorts `parts` by partition ID and then by min block number, which is the insertion order.
void sort_parts(Parts& parts);

}  // namespace shunt::clickhouse
