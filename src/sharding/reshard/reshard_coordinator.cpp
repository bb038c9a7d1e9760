#include "sharding/reshard/reshard_coordinator.h"

#include <algorithm>
#include <format>

#include "base/strings.h"
#include "sharding/metadata/table_ddl.h"
#include "sharding/reshard/new_shard_tables.h"

namespace shunt::sharding {

ReshardCoordinator::ReshardCoordinator(ReshardState& state, ShardConnections& connections,
                                       std::vector<RowMove> row_moves, const Accounts& accounts,
                                       milliseconds timeout)
    : state_(state),
      map_diff_(state.map_diff),
      connections_(connections),
      accounts_(accounts),
      timeout_(timeout),
      row_moves_(std::move(row_moves)) {
  std::map<std::pair<std::string, ShardId>, std::vector<RowMove>> moves_by_source;
  for (const RowMove& row_move : row_moves_)
    moves_by_source[{row_move.table, row_move.source_shard}].push_back(row_move);
  for (const auto& [table_shard, source_moves] : moves_by_source) {
    const auto& [table, source_shard] = table_shard;
    const std::string schema =
        read_schema_or_empty(*connections.get_pool(source_shard).acquire_connection(), table);
    replicators_.try_emplace(table_shard, connections, fencing_token_, map_diff_,
                             *connections.find_table(source_shard, table), source_moves);
    expected_schemas_[source_shard][table] = schema;
    for (const RowMove& row_move : source_moves)
      expected_schemas_[row_move.target_shard].emplace(table, schema);
  }
}

void ReshardCoordinator::check_schemas_unchanged(ShardId shard) {
  const auto shard_schemas = expected_schemas_.find(shard);
  if (shard_schemas == expected_schemas_.end()) return;
  for (const auto& [table, schema] : shard_schemas->second) {
    if (read_schema_or_empty(*connections_.get_pool(shard).acquire_connection(), table) == schema)
      continue;
    throw NonRetryableError(
        "table {} was altered on shard {} during the reshard; make its definition identical on all "
        "shards and rerun the command",
        table, shard);
  }
}

std::unique_ptr<PreparedPause> ReshardCoordinator::run_with_write_pause(
    const std::string& candidate_map, job::JobContext& job_context,
    const std::function<void(AdminClient&, WritePause&)>& action) {
  std::unique_ptr<PreparedPause> prepared_pause = pause_cache_.take_pause();
  if (!prepared_pause)
    prepared_pause = std::make_unique<PreparedPause>(state_, accounts_, candidate_map);
  PauseRetrier& retrier = prepared_pause->write_pause.get_retrier();
  retrier.max_pause_duration = {};
  retrier.report_wait_reason =
      [this, &job_context, is_cutover = !candidate_map.empty()](const std::string& last_error) {
        job_context.log_message(std::format("waiting for client transactions to drain: {}{}",
                                            last_error,
                                            is_cutover ? describe_uncommitted_writers() : ""));
      };
  action(prepared_pause->admin_client, prepared_pause->write_pause);
  longest_pause_duration_ = std::max(longest_pause_duration_, retrier.max_pause_duration);
  return prepared_pause;
}

// Writes `reshard_record` and this run's fencing token to every shard's metadata, or clears both if
// `reshard_record` is empty. The metadata shard is written first when the record is set, and last
// when it is cleared.
void ReshardCoordinator::publish_reshard_record(
    const std::optional<ReshardRecord>& reshard_record) {
  // The cached pause holds the cluster lock, so it must be destroyed first.
  pause_cache_.take_pause();
  AdminClient admin_client(map_diff_.get_all_shards(), accounts_);
  const ShardMetadata& active_metadata = *state_.active_metadata;
  const ShardMap active_map = active_metadata.parse_active_map();
  admin_client.lock_cluster(active_map);
  admin_client.recover_pending_change(active_map.get_metadata_shard(), active_metadata);
  // If a shard's metadata changes after this read, its revision differs and the write below fails.
  std::map<ShardId, ShardMetadata> metadata_by_shard;
  uint64_t max_epoch = 0;
  for (ShardId shard : admin_client.get_shard_ids()) {
    const ShardMetadata& shard_metadata = metadata_by_shard[shard] =
        read_metadata(admin_client.get_connection(shard)).value_or(ShardMetadata{});
    max_epoch = std::max(max_epoch, shard_metadata.schema_epoch);
  }
  const ShardMetadata primary_metadata = admin_client.get_metadata(active_map.get_metadata_shard());
  if (!reshard_record && !primary_metadata.reshard) return;
  if (primary_metadata.version != active_metadata.version || primary_metadata.schema_change ||
      (!reshard_record && primary_metadata.fencing_token != fencing_token_.get_id()) ||
      (primary_metadata.reshard ? primary_metadata.reshard->id != state_.reshard_id
                                : state_.is_in_progress())) {
    throw NonRetryableError(
        "another shunt process changed the shard map or a table definition after map version {} "
        "was read; rerun the command",
        active_metadata.version);
  }
  TableShards misplaced_row_shards;
  for (const auto& [shard, table] : get_affected_shard_tables(row_moves_)) {
    if (reshard_record && map_diff_.new_map.rules.contains(table))
      misplaced_row_shards[table].insert(shard);
  }
  std::vector<ShardId> shards = admin_client.get_shard_ids();
  std::ranges::stable_partition(shards, [&](ShardId shard) {
    return (shard == active_map.get_metadata_shard()) == reshard_record.has_value();
  });
  for (ShardId shard : shards) {
    ShardMetadata& shard_metadata = metadata_by_shard.at(shard);
    if (shard_metadata.cluster_id != active_metadata.cluster_id)
      shard_metadata = {shard_metadata.revision, active_metadata.cluster_id, shard, 0,
                        active_metadata.map_json};
    shard_metadata.schema_epoch = max_epoch + 1;
    shard_metadata.reshard = reshard_record;
    shard_metadata.fencing_token = reshard_record ? fencing_token_.get_id() : "";
    shard_metadata.misplaced_row_shards = misplaced_row_shards;
    shard_metadata.reshard_count =
        primary_metadata.reshard ? primary_metadata.reshard_count : shard_metadata.schema_epoch;
    write_metadata(admin_client.get_connection(shard), shard_metadata);
  }
  if (reshard_record) state_.reload_metadata(accounts_);
}

TriggerPlan ReshardCoordinator::build_capture_plan() {
  TriggerPlan trigger_plan;
  TableShards guarded_shards = state_.active_metadata->reshard->guarded_shards;
  for (const RowMove& row_move : row_moves_) {
    for (ShardId shard : {row_move.source_shard, row_move.target_shard}) {
      trigger_plan[{shard, row_move.table}] = build_capture_triggers(
          map_diff_, state_.old_version + 1, get_replicator(row_move).get_table(), shard,
          replicators_.contains({row_move.table, shard}),
          guarded_shards[row_move.table].contains(shard));
    }
  }
  return trigger_plan;
}

void ReshardCoordinator::begin_reshard(job::JobContext& job_context, bool is_cutover_imminent) {
  if (row_moves_.empty()) return;
  ReshardRecord reshard_record{state_.reshard_id, state_.old_version, map_diff_.old_map.to_json(),
                               map_diff_.new_map.to_json()};
  for (const auto& [shard, table] : get_affected_shard_tables(row_moves_)) {
    if (!list_internal_triggers(connections_, shard, table).empty())
      reshard_record.guarded_shards[table].insert(shard);
  }
  publish_reshard_record(state_.active_metadata->reshard.value_or(reshard_record));
  create_missing_tables(connections_, map_diff_, row_moves_);
  for (auto& [table_shard, replicator] : replicators_) {
    mysql::ConnectionPool& source_pool = connections_.get_pool(replicator.get_source_shard());
    source_pool.execute(build_log_table_ddl(replicator.get_table()));
    source_pool.execute(
        std::format("CREATE TABLE IF NOT EXISTS {} (id INT PRIMARY KEY, closed BOOL NOT NULL)"
                    " ENGINE = InnoDB",
                    kFenceTable));
    // The INSERT is skipped if the row exists, because client transactions may have locked it.
    if (has_rows(*source_pool.acquire_connection(), std::string(kFenceTable))) continue;
    source_pool.execute(std::format("INSERT {} VALUES (1, FALSE)", kFenceTable));
  }
  // Preparing a pause waits for the leases to expire, so afterwards every router knows which shards
  // may hold misplaced rows.
  auto prepared_pause =
      run_with_write_pause(is_cutover_imminent ? map_diff_.new_map.to_json() : "", job_context,
                           [&](AdminClient&, WritePause& write_pause) {
                             write_pause.request_full_drain();
                             reconcile_triggers(build_capture_plan(), connections_, write_pause,
                                                timeout_, job_context.get_stop_token());
                           });
  is_cutover_imminent ? pause_cache_.store_pause(std::move(prepared_pause))
                      : prepared_pause.reset();
  wait_for_prepared_transactions(job_context);
}

// A prepared XA transaction that has no session does not block CREATE TRIGGER, so it could commit
// writes that are missing from the change log.
void ReshardCoordinator::wait_for_prepared_transactions(job::JobContext& job_context) {
  for (auto& [table_shard, replicator] : replicators_) {
    auto list_prepared_transactions = [&, shard = replicator.get_source_shard()] {
      return connections_.get_pool(shard).execute("XA RECOVER").rows;
    };
    std::vector<mysql::Row> pending_transactions = list_prepared_transactions();
    auto have_transactions_ended = [&] {
      std::erase_if(pending_transactions,
                    [prepared_transactions = list_prepared_transactions()](auto& transaction) {
                      return !std::ranges::contains(prepared_transactions, transaction);
                    });
      return pending_transactions.empty();
    };
    if (wait_until(have_transactions_ended, kLeaseDuration, job_context.get_stop_token())) continue;
    const std::string description =
        std::format("the prepared XA transactions on shard {}", replicator.get_source_shard());
    job_context.log_message("waiting for " + description);
    if (wait_until(have_transactions_ended, timeout_, job_context.get_stop_token())) continue;
    if (job_context.get_stop_token().stop_requested()) throw CancelledError();
    throw NonRetryableError(
        "timed out waiting for {}; list them with XA RECOVER, then commit or roll back each one",
        description);
  }
}

void ReshardCoordinator::retry_on_duplicate_key(const std::function<void()>& write_rows,
                                                const std::stop_token& stop_token) {
  constexpr int kMaxAttempts = 4;
  for (int attempt_count = 1;; ++attempt_count) {
    try {
      return write_rows();
    } catch (const mysql::QueryError& error) {
      if (error.get_error_code() != mysql::kErrorDuplicateKey) throw;
      if (attempt_count == kMaxAttempts) {
        throw NonRetryableError(
            "two rows would violate a unique key on their target shard; change the value in one of "
            "them: {}",
            error.what());
      }
    }
    for (auto& [table_shard, replicator] : replicators_) {
      try {
        replicator.apply_change_log(true, {.stop_token = stop_token});
      } catch (const mysql::QueryError& error) {
        if (error.get_error_code() != mysql::kErrorDuplicateKey) throw;
      }
    }
  }
}

void ReshardCoordinator::apply_change_logs(const std::stop_token& stop_token) {
  constexpr uint64_t kMaxBacklogEntries = 100;
  for (uint64_t previous_count = UINT64_MAX;;) {
    uint64_t applied_count = 0;
    for (auto& [table_shard, replicator] : replicators_) {
      retry_on_duplicate_key(
          [&, &current_replicator = replicator] {
            applied_count += current_replicator.apply_change_log(true, {.stop_token = stop_token});
          },
          stop_token);
    }
    if (applied_count <= kMaxBacklogEntries ||
        applied_count >= std::exchange(previous_count, applied_count))
      return;
  }
}

void ReshardCoordinator::finalize_triggers(job::JobContext& job_context,
                                           const std::stop_token& stop_token) {
  publish_reshard_record(ReshardRecord(*state_.active_metadata->reshard));
  const ShardMetadata& active_metadata = *state_.active_metadata;
  const ShardMap active_map = active_metadata.parse_active_map();
  TableShards guarded_shards = active_metadata.reshard->guarded_shards;
  TriggerPlan trigger_plan;
  for (const RowMove& row_move : row_moves_) {
    if (state_.has_cut_over()) guarded_shards[row_move.table].insert(row_move.source_shard);
  }
  for (const auto& [shard, table] : get_affected_shard_tables(row_moves_)) {
    const bool needs_guard =
        active_map.rules.contains(table) && guarded_shards[table].contains(shard);
    trigger_plan[{shard, table}] =
        needs_guard ? build_guard_triggers(active_map, active_metadata.version, table, shard)
                    : TriggerDefinitions();
  }
  // Preparing a pause waits for the leases to expire, so afterwards no router accepts a query
  // result that was computed from the old rows.
  run_with_write_pause("", job_context, [&](AdminClient&, WritePause& write_pause) {
    reconcile_triggers(trigger_plan, connections_, write_pause, timeout_, stop_token);
  });
}

void ReshardCoordinator::end_reshard() {
  if (!state_.has_cut_over()) add_deferred_indexes(connections_, map_diff_, row_moves_, {});
  for (auto& [table_shard, replicator] : replicators_) {
    auto session = connections_.get_pool(replicator.get_source_shard()).acquire_connection();
    if (read_metadata(*session).value_or(ShardMetadata{}).fencing_token != fencing_token_.get_id())
      continue;
    session->execute(std::format("DROP TABLE IF EXISTS {}, {}",
                                 get_log_table_name(table_shard.first), kFenceTable));
  }
  publish_reshard_record(std::nullopt);
}

}  // namespace shunt::sharding
