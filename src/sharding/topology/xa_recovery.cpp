#include "sharding/topology/xa_recovery.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "base/strings.h"
#include "mysql/client/server_info.h"
#include "sharding/metadata/admin_client.h"

namespace shunt::sharding {
namespace {

// A promoted replica that lags by up to this long still finds the commit records of its prepared
// branches.
constexpr std::chrono::minutes kCommitRecordRetention(10);
constexpr std::chrono::seconds kPurgeInterval(5);
constexpr size_t kMaxPurgedRecords = 50'000;
constexpr size_t kDeleteBatchSize = 500;

}  // namespace

XaRecovery::XaRecovery(const TopologyMonitor& topology_monitor, const Accounts& accounts,
                       LogCallback log)
    : topology_monitor_(topology_monitor),
      accounts_(accounts),
      log_(std::move(log)),
      thread_([this](const std::stop_token& stop_token) { run_recovery_loop(stop_token); }) {}

void XaRecovery::run_recovery_loop(const std::stop_token& stop_token) {
  std::set<std::string> logged_errors;
  for (auto next_purge_time = Clock::now(); sleep_for(kPollInterval, stop_token);) {
    snapshot_ = topology_monitor_.get_snapshot();
    const bool should_purge = Clock::now() >= next_purge_time;
    if (should_purge) next_purge_time = Clock::now() + kPurgeInterval;
    for (ShardId shard : snapshot_->get_map().get_shard_ids()) {
      try {
        recover_shard(shard);
        if (should_purge) purge_commit_records(shard);
      } catch (const RetryableError&) {
        continue;
      } catch (const Error& error) {
        if (!logged_errors.insert(error.what()).second) continue;
        log_(std::format("cannot recover prepared XA transactions on shard {}: {}", shard,
                         error.what()));
      }
    }
  }
}

mysql::Connection& XaRecovery::get_connection(ShardId shard) {
  const auto snapshot = topology_monitor_.get_snapshot();
  const auto status_it = snapshot->shards.find(shard);
  if (status_it == snapshot->shards.end() || !status_it->second.is_writable ||
      !status_it->second.is_serving(Clock::now())) {
    throw RetryableError("shard {} has no writable node available", shard);
  }
  const Url& node = *status_it->second.node;
  const std::string location = node.get_address() + node.path;
  auto connection_it = connections_.find(shard);
  if (connection_it == connections_.end() || connection_it->second.first != location ||
      !connection_it->second.second.is_open()) {
    connection_it =
        connections_.insert_or_assign(shard, std::pair(location, connect_as_admin(accounts_, node)))
            .first;
    // READ COMMITTED avoids gap locks, which would block inserts of commit records.
    connection_it->second.second.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED");
    connection_it->second.second.execute(std::format("SET {}", mysql::kKeyLookupSettings));
  }
  return connection_it->second.second;
}

// Recovers only branches that were also prepared at the previous poll. A newer branch is most
// likely about to be completed by the router that prepared it.
void XaRecovery::recover_shard(ShardId shard) {
  const std::set<std::string> previous_xids = std::exchange(prepared_xids_[shard], {});
  for (const Xid& xid : list_prepared_xids(get_connection(shard),
                                           snapshot_->routing_schema->metadata.cluster_id, shard)) {
    prepared_xids_[shard].insert(xid.id);
    try {
      if (previous_xids.contains(xid.id)) recover_branch(shard, xid);
    } catch (const RetryableError&) {
      continue;  // A shard is unreachable, or the coordinator has not committed or rolled back yet.
    }
  }
}

void XaRecovery::recover_branch(ShardId shard, const Xid& xid) {
  constexpr unsigned kLockNowaitError = 3572;
  // XAER_NOTA: the branch has just been completed, or its session is still connected.
  constexpr unsigned kUnknownXidError = 1397;
  constexpr unsigned kXaRollbackError = 1402;
  try {
    const mysql::QueryResult commit_record =
        get_connection(xid.coordinator)
            .execute(std::format("SELECT 1 FROM {} WHERE id = '{}' FOR UPDATE NOWAIT",
                                 kCommitsTable, xid.id));
    const bool is_committed = !commit_record.rows.empty();
    get_connection(shard).execute((is_committed ? "XA COMMIT " : "XA ROLLBACK ") +
                                  xid.to_sql(shard));
    log_(std::format("transaction {} was left prepared on shard {}, and is now {}", xid.id, shard,
                     is_committed ? "committed" : "rolled back"));
  } catch (const mysql::QueryError& error) {
    if (!std::ranges::contains(std::array{kLockNowaitError, kUnknownXidError, kXaRollbackError},
                               error.get_error_code()))
      throw;
  }
}

// A commit record becomes visible only after all its branches are prepared. So a record that is
// read first, and then has no prepared branch on any shard, belongs to a completed transaction.
void XaRecovery::purge_commit_records(ShardId coordinator) {
  const mysql::QueryResult expired_records =
      get_connection(coordinator)
          .execute(std::format("SELECT id FROM {} WHERE id < '{}' LIMIT {}", kCommitsTable,
                               get_commit_id_cutoff(kCommitRecordRetention), kMaxPurgedRecords));
  if (expired_records.rows.empty()) return;
  std::set<std::string> completed_ids;
  for (const mysql::Row& row : expired_records.rows) completed_ids.insert(*row.front());
  for (ShardId shard : topology_monitor_.get_snapshot()->get_map().get_shard_ids()) {
    for (const Xid& xid : list_prepared_xids(
             get_connection(shard), snapshot_->routing_schema->metadata.cluster_id, shard)) {
      completed_ids.erase(xid.id);
    }
  }
  const auto sorted_ids = std::ranges::to<std::vector>(completed_ids);
  for (const auto& id_batch : sorted_ids | std::views::chunk(kDeleteBatchSize)) {
    const std::string id_list_sql =
        join_strings(id_batch, ", ", [](auto& id) { return mysql::quote_literal(id); });
    get_connection(coordinator)
        .execute(mysql::build_delete_by_keys_sql({"", std::string(kCommitsTable)},
                                                 "id IN (" + id_list_sql + ")"));
  }
}

}  // namespace shunt::sharding
