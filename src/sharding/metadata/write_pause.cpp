#include "sharding/metadata/write_pause.h"

#include <format>

#include "base/strings.h"
#include "sharding/metadata/xa_log.h"

namespace shunt::sharding {

WritePause::WritePause(AdminClient& admin_client, ShardMetadata active_metadata,
                       TableMask table_mask, const std::string& candidate_map)
    : admin_client_(admin_client),
      active_metadata_(std::move(active_metadata)),
      metadata_shard_(active_metadata_.parse_active_map().get_metadata_shard()),
      table_mask_(table_mask) {
  admin_client_.lock_cluster(active_metadata_.parse_active_map());
  auto stored_metadata = read_metadata(admin_client_.get_connection(metadata_shard_));
  if (stored_metadata && active_metadata_.version > 0)
    stored_metadata = admin_client_.recover_pending_change(metadata_shard_, active_metadata_);
  if (stored_metadata && stored_metadata->version != active_metadata_.version) {
    throw RetryableError(
        "the shard map changed concurrently from version {} to {}; retry the operation",
        active_metadata_.version, stored_metadata->version);
  }
  if (stored_metadata && stored_metadata->fencing_token != active_metadata_.fencing_token) {
    throw RetryableError(
        "a resharding job started concurrently and changed the fencing token on shard {}; retry "
        "the operation",
        metadata_shard_);
  }
  announce_pause(candidate_map);
  if (active_metadata_.version > 0) wait_for_lease_expiry();
}

WritePause::~WritePause() {
  try {
    admin_client_.recover_pending_change(metadata_shard_, active_metadata_);
  } catch (const Error&) {
    return;  // A router performs the recovery after the cluster lock is released.
  }
}

void WritePause::announce_pause(const std::string& candidate_map) {
  mysql::Connection& metadata_connection = admin_client_.get_connection(metadata_shard_);
  metadata_connection.execute(std::format(
      "CREATE TABLE IF NOT EXISTS {} (router VARBINARY(12) PRIMARY KEY, round VARBINARY(12) NOT"
      " NULL, marks BIGINT UNSIGNED NOT NULL, heard DATETIME(6)) ENGINE = InnoDB",
      kPauseTable));
  metadata_connection.execute(
      std::format("DELETE FROM {} WHERE heard < UTC_TIMESTAMP() - INTERVAL 1 HOUR", kPauseTable));
  write_pause_request(0);
  const ShardMap map = active_metadata_.parse_active_map();
  for (ShardId shard : admin_client_.get_shard_ids()) {
    mysql::Connection& connection = admin_client_.get_connection(shard);
    ShardMetadata metadata = read_metadata(connection).value_or(ShardMetadata{});
    const bool is_member = active_metadata_.version > 0 && map.shards.contains(shard);
    if (metadata.cluster_id != active_metadata_.cluster_id)
      metadata = {.revision = metadata.revision};
    if (!is_member || metadata.version == 0) create_commits_table(connection);
    // Without a candidate map, a removed shard keeps a nonzero version, so that routers that still
    // poll it discover the map that removed it.
    metadata.version =
        is_member || (candidate_map.empty() && metadata.version > 0) ? active_metadata_.version : 0;
    metadata.cluster_id = active_metadata_.cluster_id;
    metadata.shard = shard;
    metadata.map_json = active_metadata_.map_json;
    metadata.candidate_map = candidate_map;
    metadata.pending_pause_mask = table_mask_ | kAnyTransactionBit;
    write_metadata(connection, metadata);
    metadata_by_shard_[shard] = std::move(metadata);
  }
}

void WritePause::write_pause_request(TableMask table_mask) {
  request_id_ = generate_random_token();
  admin_client_.get_connection(metadata_shard_)
      .execute(std::format("REPLACE {} VALUES ('', '{}', {}, NULL)", kPauseTable, request_id_,
                           table_mask));
}

// Waits until every router with a recent heartbeat has acknowledged `request_id_`. A router whose
// heartbeat is older than kLeaseDuration has already blocked its sessions, by its own clock.
void WritePause::wait_for_drain() {
  const std::string undrained_count_sql = std::format(
      "SELECT COUNT(*) FROM {} WHERE round <> '{}' AND heard > UTC_TIMESTAMP(6) - INTERVAL {}"
      " MICROSECOND",
      kPauseTable, request_id_, 1100 * kLeaseDuration.count());
  for (const auto deadline = Clock::now() + get_time_budget();
       admin_client_.get_connection(metadata_shard_).execute(undrained_count_sql).get_uint64() > 0;
       sleep_for(milliseconds(1))) {
    if (Clock::now() > deadline) {
      throw mysql::TransactionConflictError("a router still has an open transaction");
    }
  }
}

void WritePause::run_paused(const std::function<void()>& action, milliseconds timeout,
                            const std::stop_token& stop_token,
                            const std::function<void()>& before_attempt) {
  const bool needs_full_drain = std::exchange(needs_full_drain_, false);
  auto drain_and_run = [&] {
    write_pause_request(table_mask_ |
                        (needs_full_drain && retrier_.has_few_failures() ? kAnyTransactionBit : 0));
    wait_for_drain();
    action();
  };
  retrier_.run_with_retries(drain_and_run, timeout, stop_token, before_attempt,
                            [&] { write_pause_request(0); });
}

void WritePause::record_fence(ShardId shard, mysql::Connection& session) {
  ShardMetadata& metadata = metadata_by_shard_.at(shard);
  metadata.is_fenced = true;
  write_metadata(session, metadata);
}

// The write to the metadata shard is the commit point. This process or a router then updates the
// other shards.
void WritePause::commit_candidate_map() {
  ShardMetadata& metadata = metadata_by_shard_.at(metadata_shard_);
  metadata.map_json = std::exchange(metadata.candidate_map, "");
  metadata.pending_pause_mask = 0;
  metadata.is_fenced = false;
  ++metadata.version;
  write_metadata(admin_client_.get_connection(metadata_shard_), metadata);
}

}  // namespace shunt::sharding
