#pragma once

#include <stop_token>

#include "clickhouse/client/table.h"
#include "clickhouse/planner/key_planner.h"

namespace shunt::clickhouse {

// Reads a table's parts and their placements from the servers, as input for the planners. It caches
// scan results, so an unchanged part is not scanned again. The Table must outlive it.
class PartInventory {
 public:
  // `partition_patterns` are glob patterns (* and ?) for partition ids. An empty list selects all
  // partitions.
  PartInventory(const Table& table, std::vector<std::string> partition_patterns)
      : table_(table),
        partition_patterns_(std::move(partition_patterns)),
        scanned_part_hashes_(table.cluster->get_shards().size()) {}

  // Lists the parts of every shard. If the table has a deterministic sharding key, it also scans
  // the parts to determine which shards own their rows.
  void refresh_parts(const std::stop_token& stop_token = {});

  const PartsByShard& get_parts_by_shard() const { return parts_by_shard_; }
  const PartPlacements& get_placements() const { return placements_; }

  // Records that the job has placed `parts` on `shard` by their sharding key, so that
  // refresh_parts() does not scan them.
  void record_placed_parts(ShardNumber shard, const Parts& parts);

 private:
  Parts list_shard_parts(const Shard& shard) const;
  // Updates `placements_` for `shard`. Returns false if a part was merged before it could be
  // scanned.
  bool scan_shard(const Shard& shard, const std::stop_token& stop_token);

  const Table& table_;
  std::vector<std::string> partition_patterns_;
  PartsByShard parts_by_shard_;
  PartPlacements placements_;
  // For each shard index, maps the name of each scanned part to its hash.
  std::vector<std::map<std::string, std::string>> scanned_part_hashes_;
  // The shard and hash of each part that was passed to record_placed_parts().
  std::set<std::pair<ShardNumber, std::string>> placed_part_hashes_;
};

}  // namespace shunt::clickhouse
