#pragma once

#include <shared_mutex>

#include "mysql/chunking/row_copier.h"
#include "sharding/metadata/shard_connections.h"
#include "sharding/reshard/fencing_token.h"
#include "sharding/reshard/map_diff.h"

namespace shunt::sharding {

// Throws PreconditionError if a row that matches `row_filter` has a JSON value that cannot be
// copied exactly.
void check_json_is_copyable(mysql::Connection& source_session, const mysql::Table& table,
                            const std::string& row_filter);

// Replicates the moving rows of one table from one source shard to their target shards.
// Thread-safe.
//
// Each call reads the source in one snapshot. A row and its change log entry commit in the same
// transaction, so once all entries of a snapshot are applied, the copies equal that snapshot.
class TableReplicator {
 public:
  // All `row_moves` must have the same table and source shard.
  TableReplicator(ShardConnections& connections, const FencingToken& fencing_token,
                  const MapDiff& map_diff, mysql::Table table,
                  const std::vector<RowMove>& row_moves);

  const mysql::Table& get_table() const { return table_; }
  const mysql::ChunkKey& get_key() const { return key_; }
  ShardId get_source_shard() const { return source_shard_; }

  // Copies `range` to `target_shard` and returns the number of rows copied. If the target already
  // has more than half of `expected_row_count`, as after a crash, the range is left for
  // verify_range() to check.
  uint64_t copy_range(ShardId target_shard, const mysql::KeyRange& range,
                      uint64_t expected_row_count, const mysql::QueryLimits& limits);
  // Applies the change log to the targets and returns the number of entries applied. The entries
  // remain in the log unless `deletes_entries` is true.
  uint64_t apply_change_log(bool deletes_entries, const mysql::QueryLimits& limits);
  struct VerificationResult {
    uint64_t row_count = 0;
    bool was_repaired = false;
  };
  // Applies the change log, then compares the checksums of `range` on the source and on
  // `target_shard`. Copies the range again if they differ.
  VerificationResult verify_range(ShardId target_shard, const mysql::KeyRange& range,
                                  const mysql::QueryLimits& limits);
  // Deletes from `purged_shard`, which is the source or the target, the rows in `range` that move
  // to `target_shard`. Returns the number of rows deleted.
  uint64_t purge_range(ShardId target_shard, ShardId purged_shard, const mysql::KeyRange& range,
                       const mysql::QueryLimits& limits);

  // Returns the ids of the sessions that have uncommitted writes to moving rows.
  std::vector<std::string> list_uncommitted_writers();

 private:
  struct TargetWriter {
    std::string filter;
    mysql::RowCopier copier;
  };
  using LogPageVisitor =
      std::function<void(const std::string& row_filter, const std::string& entry_filter)>;

  uint64_t for_each_log_page(mysql::Connection& snapshot_session, const mysql::QueryLimits& limits,
                             const LogPageVisitor& visit_page);
  uint64_t apply_log_snapshot(mysql::Connection& snapshot_session, bool deletes_entries,
                              const mysql::QueryLimits& limits);
  uint64_t delete_rows(mysql::Connection& write_session, const TargetWriter& target_writer,
                       const std::string& row_filter, const mysql::QueryLimits& limits);
  void run_in_transaction(ShardId shard, const std::function<void(mysql::Connection&)>& write_rows);

  ShardConnections& connections_;
  const FencingToken& fencing_token_;
  const mysql::Table table_;
  const mysql::ChunkKey key_;
  const ShardId source_shard_;
  std::map<ShardId, TargetWriter> target_writers_;
  // copy_range() locks this shared and applying the log locks it exclusively, so that a chunk never
  // overwrites a change that is newer than the chunk's snapshot.
  std::shared_mutex write_order_mutex_;
};

}  // namespace shunt::sharding
