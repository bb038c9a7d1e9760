#include <format>

#include "base/parallel.h"
#include "base/strings.h"
#include "sharding/metadata/consistency_check.h"
#include "sharding/metadata/xa_log.h"
#include "sharding/reshard/new_shard_tables.h"
#include "sharding/reshard/preflight.h"
#include "sharding/reshard/reshard_coordinator.h"

namespace shunt::sharding {
namespace {

// A transaction on a source shard that holds an exclusive lock on the fence row. Writers of moving
// rows take a shared lock on that row, so all earlier writers have finished and later ones block.
class LockedFence {
 public:
  LockedFence(ShardConnections& connections, const FencingToken& fencing_token, ShardId shard,
              const mysql::QueryLimits& limits)
      : session_(connections.get_pool(shard).acquire_connection()), shard_(shard) {
    fencing_token.begin_transaction(*session_);
    session_->execute(std::format("SELECT 1 FROM {} WHERE id = 1 FOR UPDATE", kFenceTable), limits);
  }

  // Waits for prepared XA transactions that wrote to the change log of `table`. After a server
  // restart such a transaction has lost its shared lock on the fence, but still locks the rows that
  // it wrote.
  void wait_for_prepared_writes(const std::string& table, const mysql::QueryLimits& limits) {
    session_->execute(
        std::format("SELECT COUNT(*) FROM {} LOCK IN SHARE MODE", get_log_table_name(table)),
        limits);
  }

  // Closes the fence. A successful COMMIT proves that the lock was held without interruption.
  void close(WritePause& write_pause) {
    session_->execute(std::format("UPDATE {} SET closed = TRUE WHERE id = 1", kFenceTable));
    write_pause.record_fence(shard_, *session_);
    session_->execute("COMMIT");
  }

 private:
  mysql::ConnectionPool::PooledConnection session_;
  const ShardId shard_;
};

}  // namespace

void ReshardCoordinator::run_cutover(job::JobContext& job_context) {
  const bool has_same_shards =
      map_diff_.old_map.get_shard_ids() == map_diff_.new_map.get_shard_ids();
  run_with_write_pause(map_diff_.new_map.to_json(), job_context,
                       [&](AdminClient& admin_client, WritePause& write_pause) {
                         const Catalog new_catalog(
                             std::make_shared<ShardMap>(map_diff_.new_map),
                             &admin_client.get_connection(map_diff_.old_map.get_metadata_shard()));
                         // Without row moves there is no ReshardRecord to block DDL, so the checks
                         // are repeated under this pause's cluster lock.
                         if (row_moves_.empty()) {
                           check_reshard_preconditions(connections_, map_diff_, new_catalog, {});
                           create_missing_tables(connections_, map_diff_, {});
                         }
                         check_shard_addresses(admin_client);
                         if (has_same_shards)
                           raise_lagging_auto_increments(admin_client, new_catalog);
                         // A table that is removed from the map or reclassified must not keep its
                         // old guard triggers.
                         TriggerPlan guard_removal_plan;
                         for (const std::string& table : map_diff_.get_reclassified_tables()) {
                           for (ShardId shard : connections_.get_shard_ids())
                             guard_removal_plan[{shard, table}];
                         }
                         reconcile_triggers(guard_removal_plan, connections_, write_pause, timeout_,
                                            job_context.get_stop_token());
                         write_pause.request_full_drain();
                         write_pause.run_paused(
                             [&] { try_cutover(admin_client, write_pause, new_catalog); }, timeout_,
                             job_context.get_stop_token(),
                             [&] {
                               check_capture_triggers();
                               apply_change_logs(job_context.get_stop_token());
                             });
                         cutover_pause_duration_ = write_pause.get_retrier().max_pause_duration;
                       });
}

// Makes one cutover attempt. The caller must have paused the routers.
void ReshardCoordinator::try_cutover(AdminClient& admin_client, WritePause& write_pause,
                                     const Catalog& new_catalog) {
  const mysql::QueryLimits lock_limits{write_pause.get_time_budget()};
  std::map<ShardId, LockedFence> fences;
  for (auto& [table_shard, replicator] : replicators_) {
    fences
        .try_emplace(replicator.get_source_shard(), connections_, fencing_token_,
                     replicator.get_source_shard(), lock_limits)
        .first->second.wait_for_prepared_writes(table_shard.first, lock_limits);
  }
  for (ShardId shard : connections_.get_shard_ids()) {
    check_schemas_unchanged(shard);
    if (list_prepared_xids(admin_client.get_connection(shard), state_.active_metadata->cluster_id,
                           shard)
            .empty())
      continue;
    throw mysql::TransactionConflictError(
        "shard {} has a prepared XA transaction that no router has resolved yet", shard);
  }
  std::vector<TableReplicator*> replicators;
  for (auto& [table_shard, replicator] : replicators_) replicators.push_back(&replicator);
  try {
    for_each_in_parallel(replicators, [&](TableReplicator* replicator) {
      replicator->apply_change_log(false, {4 * lock_limits.timeout});
    });
  } catch (const mysql::QueryError& error) {
    // The apply_change_logs() call before the next attempt resolves the error or reports it.
    throw mysql::TransactionConflictError("{}", error.what());
  }
  check_reclassified_tables(admin_client, map_diff_, new_catalog);
  if (map_diff_.old_map.get_shard_ids() != map_diff_.new_map.get_shard_ids())
    raise_all_auto_increments(admin_client, new_catalog, lock_limits);
  // Verifies that every node is still writable. Changes applied to a demoted node would be lost.
  for (const auto& [shard, table] : get_affected_shard_tables(row_moves_))
    fencing_token_.begin_transaction(*connections_.get_pool(shard).acquire_connection());
  try {
    for (auto& [shard, fence] : fences) fence.close(write_pause);
    write_pause.commit_candidate_map();
  } catch (const Error& error) {
    // RetryableError makes the job reread the shards' metadata, which must precede another attempt.
    throw RetryableError(
        "the cutover failed while committing: {}. Either all routers will use the new map or none "
        "will",
        error.what());
  }
}

void ReshardCoordinator::check_capture_triggers() {
  for (const auto& [shard_table, expected_triggers] : build_capture_plan()) {
    const std::set<std::string> existing_triggers =
        list_internal_triggers(connections_, shard_table.first, shard_table.second);
    if (std::ranges::equal(existing_triggers, expected_triggers, {}, {},
                           &TriggerDefinitions::value_type::first))
      continue;
    throw NonRetryableError(
        "shunt's capture triggers on table {} were changed on shard {}; rerun the command to "
        "reinstall them",
        shard_table.second, shard_table.first);
  }
}

// Routers still monitor the addresses in the old map. If one of those is writable, it must be the
// same server as the shard's writable node in the new map.
void ReshardCoordinator::check_shard_addresses(AdminClient& admin_client) const {
  AdminClient old_admin_client(map_diff_.old_map.shards, accounts_);
  for (ShardId shard : map_diff_.old_map.get_shard_ids()) {
    const std::string revision = read_revision(admin_client.get_connection(shard));
    try {
      if (read_revision(old_admin_client.get_connection(shard)) == revision) continue;
    } catch (const RetryableError&) {
      continue;
    }
    throw PreconditionError(
        "shard {} has different writable servers in the active map and in the new map; correct its "
        "addresses or make the old server read-only",
        shard);
  }
}

std::string ReshardCoordinator::describe_uncommitted_writers() {
  std::string description;
  for (auto& [table_shard, replicator] : replicators_) {
    const std::vector<std::string> session_ids = replicator.list_uncommitted_writers();
    if (session_ids.empty()) continue;
    description += std::format("; on shard {}, sessions with open writes to {}: {}",
                               replicator.get_source_shard(), table_shard.first,
                               join_strings(session_ids, ", "));
  }
  return description;
}

}  // namespace shunt::sharding
