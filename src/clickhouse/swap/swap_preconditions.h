#pragma once

#include "clickhouse/copy/shard_change.h"
#include "clickhouse/model/swap_state.h"
#include "clickhouse/swap/fencing_sessions.h"

// Checks and helpers shared by the online and offline swaps. `table_name` is the current name of
// the user's table, which differs from `table.local_name` during an offline swap.
namespace shunt::clickhouse {

// Waits until every replica of the shards in `shard_changes` has all parts of its shard.
void sync_replicas(const Table& table, const FencingSessions& sessions, const TableName& table_name,
                   const std::vector<ShardChange>& shard_changes);

// Removes from `units` those with an old part that was merged, mutated or patched, or is scheduled
// to be, and all other units of their commit groups. Returns true if no unit was removed.
bool remove_stale_units(const Table& table, const TableName& table_name,
                        std::vector<StagedUnit>& units);

// Removes the units that rebase_units() cannot update: those with an old part that was dropped or
// mutated, or that overlaps an old part of an earlier unit or PartMove.
void remove_obsolete_units(const Table& table, const TableName& table_name,
                           std::vector<StagedUnit>& units);

// Returns the names of the parts with a merge or mutation in the replication queue of `node`,
// whether or not it has started.
std::set<std::string> list_scheduled_parts(const Table& table, const Node& node,
                                           const TableName& table_name);

// Returns false if the swap would move rows away from a newer row with the same sorting key, which
// was inserted after planning.
bool preserves_key_colocation(const Table& table, const TableName& table_name,
                              const std::vector<ShardChange>& shard_changes);

// Combines the shard changes of `units` into one ShardChange per shard.
std::vector<ShardChange> merge_shard_changes(const std::vector<StagedUnit>& units);

// Resets `swap_state` to phase kIntent for a swap of `units`. It does not store the state.
void initialize_intent(SwapState& swap_state, const std::vector<StagedUnit>& units);

// Calls `action` concurrently for each replica of each element of `shard_changes`. The third
// argument is the element's index.
void run_on_replicas(const Table& table, const std::vector<ShardChange>& shard_changes,
                     const std::function<void(const Node&, const ShardChange&, size_t)>& action);

// Calls `action` for each of `units` that has new parts for the shard of `shard_change`.
void for_each_staging_table(
    const Table& table, const std::vector<StagedUnit>& units, const ShardChange& shard_change,
    const std::function<void(const TableName& staging_table, const Parts& new_parts)>& action);

}  // namespace shunt::clickhouse
