#include "clickhouse/model/part.h"

#include <algorithm>
#include <tuple>

#include "base/strings.h"

namespace shunt::clickhouse {

int64_t Part::get_name_field(size_t index) const {
  return std::stoll(std::string(split_string(name, '_').at(index)));
}

std::string Part::get_name_prefix() const {
  auto fields = split_string(name, '_');
  return {name.data(), fields.at(2).end()};
}

int64_t Part::get_data_version() const {
  return get_name_field(std::ranges::count(name, '_') > 3 ? 4 : 1);
}

bool Part::covers_part(const Part& other_part) const {
  return get_partition_id() == other_part.get_partition_id() &&
         get_min_block() <= other_part.get_min_block() &&
         get_max_block() >= other_part.get_max_block();
}

uint64_t get_total_bytes(const Parts& parts) {
  uint64_t total_bytes = 0;
  for (const Part& part : parts) total_bytes += part.size_bytes;
  return total_bytes;
}

uint64_t get_total_rows(const Parts& parts) {
  uint64_t total_rows = 0;
  for (const Part& part : parts) total_rows += part.row_count;
  return total_rows;
}

bool contains_all_parts(const Parts& parts, const Parts& expected_parts) {
  using PartIdentity = std::tuple<std::string_view, uint64_t, std::string_view>;
  std::set<PartIdentity> part_identities;
  for (const Part& part : parts) part_identities.emplace(part.name, part.row_count, part.hash);
  return std::ranges::all_of(expected_parts, [&](const Part& part) {
    return part_identities.contains({part.name, part.row_count, part.hash});
  });
}

const Part* find_covering_part(const Parts& parts, const Part& part) {
  for (const Part& other_part :
       std::ranges::equal_range(parts, part.get_partition_id(), {}, &Part::get_partition_id)) {
    if (other_part.covers_part(part)) return &other_part;
  }
  return nullptr;
}

std::set<std::string> get_partition_ids(const Parts& parts) {
  std::set<std::string> partition_ids;
  for (const Part& part : parts) partition_ids.insert(part.get_partition_id());
  return partition_ids;
}

void sort_parts(Parts& parts) {
  std::ranges::sort(parts, {}, [](const Part& part) {
    return std::pair(part.get_partition_id(), part.get_min_block());
  });
}

}  // namespace shunt::clickhouse
