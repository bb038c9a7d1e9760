// REPLACE PARTITION is idempotent, but discards concurrently inserted rows. The table is therefore
// renamed on the affected shards until all of them have replaced their partitions. Inserts and
// queries on those shards fail during that time.

#include <algorithm>
#include <format>
#include <mutex>

#include "base/parallel.h"
#include "clickhouse/client/storage.h"
#include "clickhouse/copy/snapshot.h"
#include "clickhouse/copy/staging_tables.h"
#include "clickhouse/copy/unthrottled_context.h"
#include "clickhouse/swap/rebase.h"
#include "clickhouse/swap/swap.h"
#include "clickhouse/swap/swap_preconditions.h"
#include "job/engine/job.h"

namespace shunt::clickhouse {
namespace {

using Phase = SwapState::Phase;

constexpr int kMaxAssemblyAttempts = 3;

PartitionValues count_rows_by_partition(const Parts& parts) {
  PartitionValues row_counts;
  for (const Part& part : parts)
    row_counts[part.get_partition_id()] += static_cast<int64_t>(part.row_count);
  return row_counts;
}

std::string build_replace_clause(const std::string& partition_id, const TableName& source_table) {
  return std::format("REPLACE PARTITION ID {} FROM {}", quote_literal(partition_id),
                     source_table.to_sql());
}

class OfflineSwap final : public Swap {
 public:
  OfflineSwap(SwapContext swap_context, std::shared_mutex& rename_mutex)
      : swap_context_(swap_context),
        table_(swap_context.table),
        swap_state_(swap_context.state_store.get_state()),
        offline_table_(get_offline_table_name(swap_context.table.local_name)),
        rename_mutex_(rename_mutex) {}

  std::vector<std::string> commit_units(std::vector<StagedUnit> units) override {
    table_.check_schema_unchanged();
    sync_replicas(table_, swap_context_.sessions, table_.local_name, merge_shard_changes(units));
    remove_obsolete_units(table_, table_.local_name, units);
    if (units.empty()) return {};
    check_no_long_running_query();

    std::unique_lock rename_lock(rename_mutex_);
    initialize_intent(swap_state_, units);
    swap_state_.is_offline = true;
    swap_context_.state_store.store_state("intent");
    rename_table("close", table_.local_name, offline_table_);
    if (!rebase_and_assemble(units)) {
      finish_swap(Phase::kRolledBack);
      return {};
    }

    swap_state_.phase = Phase::kCommitted;
    // From here on, recovery rolls the swap forward.
    swap_context_.state_store.store_state("commit");
    replace_partitions();
    finish_swap(Phase::kDone);
    return swap_state_.unit_tokens;
  }

  void recover_swap() override {
    std::unique_lock rename_lock(rename_mutex_);
    // Storing a new version supersedes any version that reached only some of the nodes.
    swap_context_.state_store.store_state("recover");
    if (swap_state_.phase == Phase::kIntent) check_no_partial_rename();
    if (swap_state_.phase == Phase::kCommitted) replace_partitions();
    finish_swap(swap_state_.phase == Phase::kCommitted || swap_state_.phase == Phase::kDone
                    ? Phase::kDone
                    : Phase::kRolledBack);
  }

  void suspend_merges() override {}
  std::optional<std::string> find_stale_query() const override { return std::nullopt; }

 private:
  // These tables hold the final content of the affected partitions on each replica.
  StagingTables get_staging_tables() const {
    return {table_, swap_state_.unit_tokens.front() + "_swap"};
  }
  TableName get_assembly_table() const { return get_staging_tables().get_table_name("next"); }

  // RENAME TABLE waits for running queries and blocks all later queries while it waits.
  void check_no_long_running_query() const {
    auto start_time = Clock::now();
    swap_context_.query_monitor.wait_for_running_queries();
    if (const auto query = swap_context_.query_monitor.find_query_started_before(start_time)) {
      throw RetryableError("cannot rename {} for the swap: {} is still running",
                           table_.local_name.to_string(), *query);
    }
  }

  void rename_table(const std::string& step_name, const TableName& old_name,
                    const TableName& new_name) const {
    run_on_nodes(get_affected_nodes(table_, swap_state_.shard_changes), [&](const Node& node) {
      auto has_table = [&](const TableName& table_name) {
        return node.query_uint64("SELECT count() FROM system.tables WHERE " +
                                 table_name.build_filter_sql("name")) > 0;
      };
      if (!has_table(old_name)) {
        if (has_table(new_name) || swap_context_.should_force) return;
        throw NonRetryableError(
            "{} has not loaded {}, which may be named {} there. Restart that server with "
            "flags/force_restore_data in its data directory, then run this command again",
            node.get_name(), table_.local_name.to_string(), offline_table_.table);
      }
      try {
        swap_context_.sessions.execute_sql(
            node, step_name,
            std::format("RENAME TABLE {} TO {}", old_name.to_sql(), new_name.to_sql()));
      } catch (const ServerError& error) {
        if (error.get_code() != ServerError::kDirectoryAlreadyExists) throw;
        throw NonRetryableError(
            "{0} crashed while renaming {1}, and left the parts in the directory of {2}. No data "
            "is lost. Stop that server, move the directory of {1} to another location (it contains "
            "only rows inserted since the crash), rename the directory of {2} to replace it, and "
            "start the server. Then run this command again",
            node.get_name(), old_name.to_string(), new_name.to_string());
      }
    });
  }

  // A server that crashed during RENAME TABLE restarts with an empty table. Only repeating the
  // rename detects that state.
  void check_no_partial_rename() const {
    try {
      rename_table("close", table_.local_name, offline_table_);
    } catch (const NonRetryableError&) {
      rename_table("reopen", offline_table_, table_.local_name);
      throw;
    }
  }

  // REPLACE PARTITION would discard a part that a replica has not fetched yet, so this waits for
  // the entire replication queue, including merges.
  void sync_offline_replicas() const {
    if (!table_.is_replicated()) return;
    QueryOptions query_options = swap_context_.sessions.make_query_options("sync");
    query_options.url_parameters += std::format(
        "&receive_timeout={}", swap_context_.query_monitor.get_reader_timeout().count() / 1000);
    run_on_nodes(get_affected_nodes(table_, swap_state_.shard_changes), [&](const Node& node) {
      node.execute_sql(build_sync_replica_sql(node, offline_table_), query_options);
    });
  }

  // Returns false if no unit can be committed. Merges continue on the renamed table and can
  // invalidate an attempt, but they end soon, because the table receives no inserts.
  bool rebase_and_assemble(const std::vector<StagedUnit>& units) {
    const UnthrottledContext timeout_context(swap_context_.query_monitor.get_reader_timeout());
    for (int attempt = 0; attempt < kMaxAssemblyAttempts; ++attempt) {
      std::vector<StagedUnit> current_units = units;
      sync_offline_replicas();
      rebase_units(table_, offline_table_, current_units, timeout_context.get_stop_token());
      const bool is_last_attempt =
          attempt + 1 == kMaxAssemblyAttempts || timeout_context.get_stop_token().stop_requested();
      if (remove_stale_units(table_, offline_table_, current_units) ||
          (is_last_attempt && !current_units.empty())) {
        update_swap_state(current_units);
        if (!preserves_key_colocation(table_, offline_table_, swap_state_.shard_changes))
          return false;
        if (assemble_partitions(current_units)) return true;
        get_staging_tables().drop_all_tables();
      }
      if (is_last_attempt) break;
    }
    return false;
  }

  // Every shard on which the table was renamed keeps a ShardChange, even an empty one, so that
  // finish_swap() restores the table's name there.
  void update_swap_state(const std::vector<StagedUnit>& units) {
    const std::vector<ShardChange> offline_changes = swap_state_.shard_changes;
    initialize_intent(swap_state_, units);
    for (const ShardChange& shard_change : offline_changes) {
      if (std::ranges::count(swap_state_.shard_changes, shard_change.node_addresses,
                             &ShardChange::node_addresses) == 0) {
        swap_state_.shard_changes.push_back({shard_change.node_addresses});
      }
    }
  }

  // Builds the final partitions on every replica. Returns false if an old part has been merged.
  bool assemble_partitions(const std::vector<StagedUnit>& units) {
    swap_state_.partition_checkpoints.resize(swap_state_.shard_changes.size());
    try {
      run_on_replicas(table_, swap_state_.shard_changes,
                      [&](const Node& node, const ShardChange& shard_change, size_t i) {
                        PartitionValues row_counts = assemble_on_replica(node, shard_change, units);
                        if (&node == &resolve_shard(table_, shard_change).get_primary_replica())
                          swap_state_.partition_checkpoints[i] = row_counts;
                      });
    } catch (const job::ObsoleteUnitError&) {
      return false;
    }
    return true;
  }

  // The new parts are attached first, so that rows inserted after the copy remain the newest.
  PartitionValues assemble_on_replica(const Node& node, ShardChange shard_change,
                                      const std::vector<StagedUnit>& units) const {
    const QueryOptions query_options = swap_context_.sessions.make_query_options("assemble");
    sort_parts(shard_change.old_parts);
    get_staging_tables().create_table(node, get_assembly_table());
    Snapshot snapshot = create_part_snapshot(node, offline_table_, get_assembly_table(),
                                             get_partition_ids(shard_change),
                                             shard_change.old_parts, query_options);
    auto linked_partition_ids = get_partition_ids(snapshot.selected_parts);
    linked_partition_ids.merge(get_partition_ids(snapshot.other_parts));
    if (!linked_partition_ids.empty())
      node.execute_sql(build_detach_partitions_sql(get_assembly_table(), linked_partition_ids),
                       query_options);
    for_each_staging_table(
        table_, units, shard_change, [&](const TableName& staging_table, const Parts& new_parts) {
          node.execute_sql(build_attach_partitions_sql(get_assembly_table(),
                                                       get_partition_ids(new_parts), staging_table),
                           query_options);
        });
    if (!snapshot.other_parts.empty())
      node.execute_sql(build_attach_parts_sql(get_assembly_table(), snapshot.other_parts),
                       query_options);

    Parts expected_parts = snapshot.other_parts;
    expected_parts.insert(expected_parts.end(), shard_change.new_parts.begin(),
                          shard_change.new_parts.end());
    check_row_counts(node, count_rows_by_partition(expected_parts));
    return count_rows_by_partition(expected_parts);
  }

  void check_row_counts(const Node& node, const PartitionValues& row_counts) const {
    if (count_rows_by_partition(list_parts(node, get_assembly_table())) == row_counts) return;
    throw RetryableError("the partition row counts of {} on {} differ from the expected counts",
                         get_assembly_table().to_string(), node.get_name());
  }

  // Every replica already has the new parts on disk, so the shards can be processed in any order.
  void replace_partitions() const {
    run_in_parallel(swap_state_.shard_changes.size(), [&](size_t i) {
      const Node& node = resolve_shard(table_, swap_state_.shard_changes[i]).get_primary_replica();
      const PartitionValues& row_counts = swap_state_.partition_checkpoints[i];
      check_row_counts(node, row_counts);
      const auto partition_ids = get_partition_ids(swap_state_.shard_changes[i]);
      if (partition_ids.empty()) return;
      swap_context_.sessions.execute_sql(
          node, "replace",
          build_alter_sql(offline_table_, partition_ids, [&](const auto& partition_id) {
            if (row_counts.contains(partition_id))
              return build_replace_clause(partition_id, get_assembly_table());
            // DROP PARTITION leaves the source parts of earlier merges on disk for
            // minutes, whereas REPLACE PARTITION removes them.
            return (table_.is_replicated()
                        ? ""
                        : build_replace_clause(partition_id, offline_table_) + ", ") +
                   "DROP PARTITION ID " + quote_literal(partition_id);
          }));
      if (!table_.is_replicated()) purge_replaced_parts(node, partition_ids);
    });
    sync_replicas(table_, swap_context_.sessions, offline_table_, swap_state_.shard_changes);
  }

  // Waits until the replaced parts are deleted from disk, because a server restart would load them
  // again. Until then the phase remains kCommitted, so recovery repeats REPLACE PARTITION.
  void purge_replaced_parts(const Node& node, const std::set<std::string>& partition_ids) const {
    auto try_purge_parts = [&] {
      if (!has_dropped_parts(node, offline_table_, partition_ids)) return true;
      // Any DROP PARTITION triggers the deletion of inactive parts. No partition has this ID.
      try {
        swap_context_.sessions.execute_sql(
            node, "purge",
            std::format("ALTER TABLE {} DROP PARTITION ID 'shunt'", offline_table_.to_sql()));
      } catch (const ServerError&) {
        // A server version that rejects the ID deletes inactive parts once per second anyway.
      }
      return false;
    };
    if (wait_until(try_purge_parts, swap_context_.query_monitor.get_reader_timeout())) return;
    throw RetryableError("timed out waiting for {} to delete the replaced parts of {} from disk",
                         node.get_name(), offline_table_.to_string());
  }

  void finish_swap(Phase phase) {
    swap_state_.phase = phase;
    swap_context_.state_store.store_state("settled");
    rename_table("reopen", offline_table_, table_.local_name);
    get_staging_tables().drop_all_tables();
  }

  SwapContext swap_context_;
  const Table& table_;
  SwapState& swap_state_;
  const TableName offline_table_;
  std::shared_mutex& rename_mutex_;
};

}  // namespace

std::unique_ptr<Swap> make_offline_swap(SwapContext swap_context, std::shared_mutex& rename_mutex) {
  return std::make_unique<OfflineSwap>(swap_context, rename_mutex);
}

}  // namespace shunt::clickhouse
