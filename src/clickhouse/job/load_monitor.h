#pragma once

#include "clickhouse/client/storage.h"
#include "clickhouse/client/table.h"
#include "clickhouse/model/move_options.h"
#include "job/engine/job.h"

namespace shunt::clickhouse {

// The load metrics of one node.
struct NodeLoad {
  std::string node_name;
  uint64_t merge_count = 0;  // Merges that are running or are in the table's replication queue.
  uint64_t merge_slot_count = 16;
  uint64_t max_partition_part_count = 0;  // The highest active part count of any partition.
  uint64_t parts_to_delay_insert = 1000;
  bool is_read_only = false;
  std::chrono::seconds replication_lag{};
  std::optional<DiskSpace> disk_space;
};

// Returns the free space below which the job pauses: 5% of the disk, at most 2 GiB.
uint64_t get_reserved_bytes(const DiskSpace& disk_space);

// Returns the LoadStatus for `node_load`. It performs no I/O.
job::LoadStatus evaluate_node_load(const NodeLoad& node_load, std::chrono::milliseconds max_lag);

// Queries all nodes of `table` and returns the most severe LoadStatus.
job::LoadStatus read_load_status(const Table& table, const MoveOptions& options);

}  // namespace shunt::clickhouse
