#include "sharding/backup/backup_context.h"

#include "base/parallel.h"
#include "sharding/metadata/active_map.h"
#include "sharding/metadata/write_pause.h"

namespace shunt::sharding::backup {
namespace {

constexpr std::chrono::minutes kPauseTimeout(1);

// Only MariaDB executes the first SQL comment, and only MySQL executes the second.
constexpr const char* kBackupSessionSettings =
    "/*M! max_statement_time = 0, */ /*!80000 max_execution_time = 0, */ unique_checks = 1,"
    " sql_quote_show_create = 1, innodb_lock_wait_timeout = 40";

}  // namespace

BackupContext::BackupContext(const ShardMap& file_map, Accounts accounts)
    : accounts_(std::move(accounts)),
      active_metadata_(find_active_metadata(file_map, accounts_)),
      map_(active_metadata_ ? active_metadata_->parse_active_map() : file_map),
      connections_(map_.shards, accounts_, file_map.shard_wait_timeout, {kBackupSessionSettings}) {}

void BackupContext::require_no_pending_change(mysql::Connection& connection) const {
  const ShardMetadata current_metadata = read_metadata(connection).value_or(ShardMetadata{});
  if (active_metadata_
          ? current_metadata.version != active_metadata_->version
          : current_metadata.version > 0 && current_metadata.map_json != map_.to_json()) {
    throw PreconditionError(
        "the active map changed to version {} after it was read; rerun the command",
        current_metadata.version);
  }
  if (current_metadata.reshard || !current_metadata.misplaced_row_shards.empty()) {
    throw PreconditionError(
        "a reshard is unfinished, so rows may be stored on two shards; finish it with `shunt "
        "shards apply` or abort it with `shunt jobs abort`");
  }
  if (current_metadata.schema_change) {
    throw PreconditionError(
        "a schema change is incomplete; finish it by sending this statement again: {}",
        current_metadata.schema_change->sql);
  }
}

void BackupContext::run_with_write_pause(TableMask table_mask,
                                         const std::function<void(milliseconds)>& action,
                                         const std::stop_token& stop_token) {
  const auto metadata = read_metadata(*get_pool(map_.get_metadata_shard()).acquire_connection());
  if (!metadata || metadata->version == 0) {
    PauseRetrier retrier;  // No router exists, but direct clients may still hold locks.
    return retrier.run_with_retries([&] { action(retrier.get_time_budget()); }, kPauseTimeout,
                                    stop_token);
  }
  try {
    WritePause write_pause(pause_admin_client_.emplace(map_.shards, accounts_), *metadata,
                           table_mask);
    write_pause.run_paused([&] { action(write_pause.get_time_budget()); }, kPauseTimeout,
                           stop_token);
  } catch (...) {
    pause_admin_client_.reset();
    throw;
  }
  pause_admin_client_.reset();
}

// The metadata shard is updated last. Its session holds the cluster lock, so a successful update
// proves that no other process has cancelled the pause.
void BackupContext::increment_restore_count() {
  if (!pause_admin_client_) return;
  auto increment_on_shard = [&](ShardId shard) {
    pause_admin_client_->update_metadata(shard,
                                         [](ShardMetadata& metadata) { ++metadata.restore_count; });
  };
  for_each_in_parallel(map_.get_shard_ids(), [&](ShardId shard) {
    if (shard != map_.get_metadata_shard()) increment_on_shard(shard);
  });
  increment_on_shard(map_.get_metadata_shard());
}

bool BackupContext::publish_schema_change() {
  std::optional<AdminClient> local_admin_client;
  AdminClient& admin_client = pause_admin_client_
                                  ? *pause_admin_client_
                                  : local_admin_client.emplace(map_.shards, accounts_);
  if (!read_metadata(admin_client.get_connection(map_.get_metadata_shard()))) return false;
  if (local_admin_client) admin_client.lock_cluster(map_);
  ShardMetadata metadata = admin_client.get_metadata(map_.get_metadata_shard());
  if (!admin_client.publish_schema_epoch(metadata, map_.get_shard_ids())) {
    throw RetryableError(
        "could not record the restored table definitions in the metadata of every shard");
  }
  return true;
}

}  // namespace shunt::sharding::backup
