#include "clickhouse/swap/swap_preconditions.h"

#include <algorithm>
#include <atomic>
#include <format>
#include <mutex>

#include "base/parallel.h"
#include "base/wait.h"
#include "clickhouse/client/storage.h"
#include "clickhouse/copy/staging_tables.h"

namespace shunt::clickhouse {
namespace {

// Waits for the replication queue entries other than merges and mutations. SYSTEM SYNC REPLICA
// without LIGHTWEIGHT would also wait for merges, which may be blocked.
void wait_for_replicated_parts(const Node& node, const TableName& table_name) {
  const std::string replica_from_sql =
      " FROM system.replicas WHERE " + table_name.build_filter_sql();
  const uint64_t max_log_index = node.query_uint64("SELECT log_max_index" + replica_from_sql);
  const uint64_t server_time = node.query_uint64("SELECT toUInt32(now())");
  auto is_caught_up = [&] {
    return (max_log_index == 0 ||
            node.query_uint64("SELECT log_pointer" + replica_from_sql) > max_log_index) &&
           node.query_uint64(
               std::format("SELECT count() FROM system.replication_queue WHERE {} AND type NOT IN"
                           " ('MERGE_PARTS', 'MUTATE_PART') AND toUInt32(create_time) <= {}",
                           table_name.build_filter_sql(), server_time)) == 0;
  };
  if (wait_until(is_caught_up, std::chrono::minutes(2))) return;
  throw RetryableError(
      "timed out after 2 minutes waiting for replica {} to process the replication queue of {}",
      node.get_name(), table_name.to_string());
}

// Returns whether an outgoing row of `shard_change.old_parts` has the same sorting key as a row in
// a part that remains on the shard.
bool has_split_key(const Table& table, const TableName& table_name,
                   const ShardChange& shard_change) {
  const Shard& shard = resolve_shard(table, shard_change);
  std::set<std::string> swapped_part_names;
  for (const Part& part : shard_change.old_parts) swapped_part_names.insert(part.name);
  Parts remaining_parts = list_parts(shard.get_primary_replica(), table_name,
                                     get_partition_ids(shard_change.old_parts));
  std::erase_if(remaining_parts, [&](const Part& part) {
    return swapped_part_names.contains(part.name) ||
           (!part.uuid.empty() &&
            std::ranges::count(shard_change.new_parts, part.uuid, &Part::uuid) > 0);
  });
  if (remaining_parts.empty()) return false;
  std::string candidate_rows_sql =
      std::format("FROM {} WHERE _part IN {}{}", table_name.to_sql(),
                  quote_literal_list(remaining_parts, &Part::name),
                  table.placement == Table::Placement::kKey
                      ? " AND NOT " + build_slot_condition(table.slot_expression, shard)
                      : "");
  return shard.get_primary_replica().query_uint64("SELECT count() " + candidate_rows_sql) > 0 &&
         shard.get_primary_replica().query_uint64(std::format(
             "SELECT count() FROM {0} WHERE _part IN {1} AND {2} IN (SELECT {2} {3})",
             table_name.to_sql(), quote_literal_list(shard_change.old_parts, &Part::name),
             table.build_collapse_key_sql(), candidate_rows_sql)) > 0;
}

// Removes the units whose token is in `stale_tokens` or whose shards were mutated, and all other
// units of their commit groups. Returns the number of removed units.
size_t remove_changed_units(const Table& table, const TableName& table_name,
                            std::vector<StagedUnit>& units, std::set<std::string> stale_tokens) {
  std::map<Nodes, std::string> epochs_by_nodes;
  for (const StagedUnit& unit : units) {
    auto [epoch_it, is_new] =
        epochs_by_nodes.try_emplace(get_affected_nodes(table, unit.shard_changes));
    if (is_new) epoch_it->second = read_mutation_epoch(table, table_name, unit.shard_changes);
    if (epoch_it->second != unit.mutation_epoch) stale_tokens.insert(unit.token);
    if (stale_tokens.contains(unit.token) && !unit.commit_group.empty()) {
      stale_tokens.insert(unit.commit_group);
    }
  }
  return std::erase_if(units, [&](const StagedUnit& unit) {
    return stale_tokens.contains(unit.token) || stale_tokens.contains(unit.commit_group);
  });
}

}  // namespace

std::set<std::string> list_scheduled_parts(const Table& table, const Node& node,
                                           const TableName& table_name) {
  if (!table.is_replicated()) return {};
  auto part_names = node.query_column(
      "SELECT arrayJoin(parts_to_merge) FROM system.replication_queue"
      " WHERE type IN ('MERGE_PARTS', 'MUTATE_PART') AND " +
      table_name.build_filter_sql());
  return {part_names.begin(), part_names.end()};
}

bool preserves_key_colocation(const Table& table, const TableName& table_name,
                              const std::vector<ShardChange>& shard_changes) {
  // With a random sharding key, the partial aggregates of a sorting key already span shards.
  if (!(table.placement == Table::Placement::kRandom ? table.is_order_sensitive()
                                                     : table.collapses_rows()))
    return true;
  std::atomic<bool> is_colocated = true;
  for_each_in_parallel(shard_changes, [&](const ShardChange& shard_change) {
    if (has_split_key(table, table_name, shard_change)) is_colocated = false;
  });
  return is_colocated;
}

void run_on_replicas(const Table& table, const std::vector<ShardChange>& shard_changes,
                     const std::function<void(const Node&, const ShardChange&, size_t)>& action) {
  run_in_parallel(shard_changes.size(), [&](size_t i) {
    run_on_nodes(resolve_shard(table, shard_changes[i]).replicas,
                 [&](const Node& node) { action(node, shard_changes[i], i); });
  });
}

void for_each_staging_table(const Table& table, const std::vector<StagedUnit>& units,
                            const ShardChange& shard_change,
                            const std::function<void(const TableName&, const Parts&)>& action) {
  for (const StagedUnit& unit : units) {
    auto change_it = std::ranges::find(unit.shard_changes, shard_change.node_addresses,
                                       &ShardChange::node_addresses);
    if (change_it == unit.shard_changes.end() || change_it->new_parts.empty()) continue;
    action(StagingTables(table, unit.token).get_target_table(), change_it->new_parts);
  }
}

void sync_replicas(const Table& table, const FencingSessions& sessions, const TableName& table_name,
                   const std::vector<ShardChange>& shard_changes) {
  if (!table.is_replicated()) return;
  run_on_nodes(get_affected_nodes(table, shard_changes), [&](const Node& node) {
    if (!node.get_dialect().supports_lightweight_sync())
      return wait_for_replicated_parts(node, table_name);
    sessions.execute_sql(node, "sync", build_sync_replica_sql(node, table_name));
  });
}

bool remove_stale_units(const Table& table, const TableName& table_name,
                        std::vector<StagedUnit>& units) {
  std::set<std::string> stale_tokens;
  std::mutex mutex;
  run_on_replicas(
      table, merge_shard_changes(units),
      [&](const Node& node, const ShardChange& shard_change, size_t) {
        Parts usable_parts =
            list_parts(node, table_name, get_partition_ids(shard_change.old_parts));
        auto busy_part_names = list_scheduled_parts(table, node, table_name);
        for (const Part& part : find_parts_with_pending_patches(node, table_name, usable_parts))
          busy_part_names.insert(part.name);
        std::erase_if(usable_parts,
                      [&](const Part& part) { return busy_part_names.contains(part.name); });
        std::lock_guard lock(mutex);
        for (const StagedUnit& unit : units) {
          auto change_it = std::ranges::find(unit.shard_changes, shard_change.node_addresses,
                                             &ShardChange::node_addresses);
          if (change_it != unit.shard_changes.end() &&
              !contains_all_parts(usable_parts, change_it->old_parts))
            stale_tokens.insert(unit.token);
        }
      });
  return remove_changed_units(table, table_name, units, std::move(stale_tokens)) == 0;
}

void remove_obsolete_units(const Table& table, const TableName& table_name,
                           std::vector<StagedUnit>& units) {
  std::set<std::string> stale_tokens;
  for (const ShardChange& shard_change : merge_shard_changes(units)) {
    const Parts active_parts = list_parts(resolve_shard(table, shard_change).get_primary_replica(),
                                          table_name, get_partition_ids(shard_change.old_parts));
    // A PartMove whose parts were replaced by merged parts can contain another PartMove's rows.
    std::map<const Part*, Parts> claimed_by_active_part;
    for (const StagedUnit& unit : units) {
      const auto change_it = std::ranges::find(unit.shard_changes, shard_change.node_addresses,
                                               &ShardChange::node_addresses);
      if (change_it == unit.shard_changes.end()) continue;
      for (const Part& part : change_it->old_parts) {
        const Part* active_part = find_covering_part(active_parts, part);
        Parts& claimed_parts = claimed_by_active_part[active_part];
        auto overlaps_part = [&](const Part& other_part) {
          return part.covers_part(other_part) || other_part.covers_part(part);
        };
        if (active_part == nullptr || std::ranges::any_of(claimed_parts, overlaps_part)) {
          stale_tokens.insert(unit.token);
          break;
        }
        claimed_parts.push_back(part);
      }
    }
  }
  remove_changed_units(table, table_name, units, std::move(stale_tokens));
}

std::vector<ShardChange> merge_shard_changes(const std::vector<StagedUnit>& units) {
  std::vector<ShardChange> shard_changes;
  for (const StagedUnit& unit : units) {
    for (const ShardChange& shard_change : unit.shard_changes) {
      if (shard_change.old_parts.empty() && shard_change.new_parts.empty()) continue;
      auto change_it = std::ranges::find(shard_changes, shard_change.node_addresses,
                                         &ShardChange::node_addresses);
      ShardChange& merged_change =
          change_it != shard_changes.end()
              ? *change_it
              : shard_changes.emplace_back(ShardChange{shard_change.node_addresses});
      merged_change.old_parts.insert(merged_change.old_parts.end(), shard_change.old_parts.begin(),
                                     shard_change.old_parts.end());
      merged_change.new_parts.insert(merged_change.new_parts.end(), shard_change.new_parts.begin(),
                                     shard_change.new_parts.end());
    }
  }
  return shard_changes;
}

void initialize_intent(SwapState& swap_state, const std::vector<StagedUnit>& units) {
  swap_state.phase = SwapState::Phase::kIntent;
  swap_state.unit_tokens.clear();
  for (const StagedUnit& unit : units) swap_state.unit_tokens.push_back(unit.token);
  swap_state.shard_changes = merge_shard_changes(units);
  swap_state.switch_time = 0;
  swap_state.partition_checkpoints.clear();
}

}  // namespace shunt::clickhouse
