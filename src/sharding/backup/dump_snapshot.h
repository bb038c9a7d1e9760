#pragma once

#include "sharding/backup/backup_context.h"

namespace shunt::sharding::backup {

// One session for each shard, whose transactions together read a consistent snapshot of the
// cluster.
struct DumpSnapshot {
  std::map<ShardId, mysql::Connection> sessions;
  std::string utc_timestamp;
  Clock::duration lock_duration{};  // How long the table locks blocked writes.

  // Opens a snapshot that is consistent for the tables in `tables_by_shard`. Throws
  // NonRetryableError if writes to them cannot be paused before the timeout.
  static DumpSnapshot open_on_shards(
      BackupContext& context, const std::map<ShardId, std::set<std::string>>& tables_by_shard,
      const std::stop_token& stop_token);
};

}  // namespace shunt::sharding::backup
