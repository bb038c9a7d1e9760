#include "clickhouse/planner/part_inventory.h"

#include <fnmatch.h>

#include <algorithm>
#include <format>
#include <span>

#include "base/parallel.h"
#include "clickhouse/client/storage.h"

namespace shunt::clickhouse {

void PartInventory::refresh_parts(const std::stop_token& stop_token) {
  const auto& shards = table_.cluster->get_shards();
  parts_by_shard_.assign(shards.size(), {});
  placements_.resize(shards.size());
  for_each_in_parallel(shards, [&](const Shard& shard) {
    for (int attempt = 0; attempt < 5; ++attempt) {
      parts_by_shard_[shard.number.get_index()] = list_shard_parts(shard);
      if (table_.placement != Table::Placement::kKey || scan_shard(shard, stop_token)) return;
    }
  });
}

void PartInventory::record_placed_parts(ShardNumber shard, const Parts& parts) {
  for (const Part& part : parts) {
    if (!part.hash.empty()) placed_part_hashes_.emplace(shard, part.hash);
  }
}

Parts PartInventory::list_shard_parts(const Shard& shard) const {
  Parts parts = list_parts(shard.get_primary_replica(), table_.local_name);
  std::erase_if(parts, [&](const Part& part) {
    return !partition_patterns_.empty() &&
           std::ranges::none_of(partition_patterns_, [&](const std::string& pattern) {
             return fnmatch(pattern.c_str(), part.get_partition_id().c_str(), 0) == 0;
           });
  });
  return parts;
}

bool PartInventory::scan_shard(const Shard& shard, const std::stop_token& stop_token) {
  const Node& node = shard.get_primary_replica();
  auto& placements = placements_[shard.number.get_index()];
  auto& scanned_hashes = scanned_part_hashes_[shard.number.get_index()];
  std::vector<const Part*> unscanned_parts;
  for (const Part& part : parts_by_shard_[shard.number.get_index()]) {
    auto hash_it = scanned_hashes.find(part.name);
    if (placed_part_hashes_.contains({shard.number, part.hash})) {
      placements[part.name] = {.single_owner = shard.number};
    } else if (hash_it == scanned_hashes.end() || hash_it->second != part.hash) {
      unscanned_parts.push_back(&part);
    }
  }

  std::map<std::string, uint64_t> scanned_row_counts;
  constexpr size_t kMaxPartsPerQuery = 2000;
  for (size_t start_index = 0; start_index < unscanned_parts.size();
       start_index += kMaxPartsPerQuery) {
    auto part_batch = std::span(unscanned_parts)
                          .subspan(start_index, std::min(kMaxPartsPerQuery,
                                                         unscanned_parts.size() - start_index));
    node.query_rows(
        std::format("SELECT _part, count(), countIf(NOT {1}), min({0}), max({0}) FROM {2}"
                    " WHERE _part IN {3} GROUP BY _part",
                    table_.slot_expression, build_slot_condition(table_.slot_expression, shard),
                    table_.local_name.to_sql(), quote_literal_list(part_batch, &Part::name)),
        [&](Row row) {
          std::string part_name = row.read_string();
          scanned_row_counts[part_name] = row.read_uint64();
          PartPlacement& placement = placements[part_name] = {row.read_uint64()};
          ShardNumber min_slot_owner = table_.cluster->find_slot_owner(row.read_uint64());
          if (min_slot_owner == table_.cluster->find_slot_owner(row.read_uint64()))
            placement.single_owner = min_slot_owner;
        },
        {.step = "scan", .stop_token = stop_token, .timeout = {}});
  }

  std::erase_if(unscanned_parts, [&](const Part* part) {
    if (scanned_row_counts[part->name] != part->row_count) return false;
    scanned_hashes[part->name] = part->hash;
    return true;
  });
  if (unscanned_parts.empty()) return true;
  // A scan returns fewer rows than Part::row_count if the part is no longer active, has deleted
  // rows, or is filtered by a row policy for this user.
  std::map<std::string, bool> has_deletes_by_part;
  node.query_rows(
      std::format(
          "SELECT name, {} FROM system.parts WHERE active AND {}",
          node.get_dialect().supports_lightweight_deletes() ? "has_lightweight_delete" : "0",
          table_.local_name.build_filter_sql()),
      [&](Row row) {
        std::string part_name = row.read_string();
        has_deletes_by_part[part_name] = row.read_uint64() != 0;
      });
  Parts incomplete_parts;
  for (const Part* part : unscanned_parts) incomplete_parts.push_back(*part);
  for (const Part& part :
       find_parts_with_pending_patches(node, table_.local_name, incomplete_parts)) {
    if (has_deletes_by_part.contains(part.name)) has_deletes_by_part[part.name] = true;
  }
  bool is_complete = true;
  for (const Part* part : unscanned_parts) {
    auto active_part_it = has_deletes_by_part.find(part->name);
    if (active_part_it == has_deletes_by_part.end()) {
      // The placement of the part is unknown, so all of its rows count as misplaced.
      placements[part->name] = {part->row_count};
      is_complete = false;
    } else if (!active_part_it->second) {
      throw PreconditionError(
          "on node {} this user can read only {} of the {} rows of part {}, so their shards cannot "
          "be determined; connect as a user that no row policy restricts",
          node.get_name(), scanned_row_counts[part->name], part->row_count, part->name);
    }
  }
  return is_complete;
}

}  // namespace shunt::clickhouse
