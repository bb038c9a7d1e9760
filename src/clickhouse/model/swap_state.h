#pragma once

#include <map>

#include "clickhouse/model/settings.h"
#include "clickhouse/model/staged_unit.h"

namespace shunt::clickhouse {

// The conditions that the read guard keeps after a swap, for queries that started before it ended.
struct StaleReadFilter {
  int64_t switch_time = 0;  // Queries that started before this Unix time fail.
  int64_t drop_time = 0;    // The old parts are hidden from queries started up to this Unix time.
  std::vector<ShardChange> dropped_changes;  // The committed changes, without their `new_parts`.
  // The UUIDs of the new parts that a rollback dropped.
  std::vector<std::string> rolled_back_uuids;

  bool empty() const { return switch_time == 0 && rolled_back_uuids.empty(); }
};

using PartitionValues = std::map<std::string, int64_t>;

// The state that a job stores on the servers. It suffices to roll the last swap forward or back and
// to restore the table's settings.
struct SwapState {
  // The numeric values are part of the stored format.
  enum class Phase { kNone = 0, kIntent = 1, kCommitted = 2, kDone = 3, kRolledBack = 4 };

  uint64_t sequence_number = 0;
  std::string table_name;
  Phase phase = Phase::kNone;
  bool is_offline = false;  // True for an OfflineSwap, false for an OnlineSwap.
  bool is_guarded = false;
  std::vector<std::string> unit_tokens;    // The tokens of the units in the swap.
  std::vector<ShardChange> shard_changes;  // One element per affected shard.
  int64_t switch_time = 0;  // Queries that start at or after this Unix time see the new parts.
  // Indexed like `shard_changes`. An OnlineSwap stores each partition's max block number before it
  // attaches parts, and an OfflineSwap stores each partition's expected row count.
  std::vector<PartitionValues> partition_checkpoints;
  // The table's original values of the merge-blocking settings, by node address.
  std::map<std::string, Settings> saved_merge_settings;
  StaleReadFilter stale_read_filter;

  bool is_in_progress() const { return phase == Phase::kIntent || phase == Phase::kCommitted; }
};

}  // namespace shunt::clickhouse
