#pragma once

#include <shared_mutex>

#include "clickhouse/copy/shard_change.h"
#include "clickhouse/copy/transport.h"
#include "clickhouse/copy/transport_selector.h"

namespace shunt::clickhouse {

// Copies a unit's rows into staging tables and verifies the copy. It never modifies the user's
// table. Thread-safe.
class Copier {
 public:
  // `rename_mutex` is locked exclusively while an offline swap has renamed the table. All arguments
  // must outlive the Copier.
  Copier(const Table& table, const MoveOptions& options, std::shared_mutex& rename_mutex)
      : table_(table),
        options_(options),
        transport_selector_(table, options),
        rename_mutex_(rename_mutex) {}

  // Copies `part_moves` into the StagingTables of `token`. Throws job::ObsoleteUnitError if a
  // source part is no longer active. If `should_follow_merges` is true, parts that were merged
  // since planning are replaced in `part_moves` by the merged parts, where the routing also applies
  // to those. If it is false, the unit is not rebased either.
  StagedUnit copy_unit(PartMoves& part_moves, const std::string& token, job::JobContext& context,
                       bool should_follow_merges = false) const;

  // Verifies the copy on every replica and sets the `new_parts` in `staged_unit`. Throws
  // job::RestartUnitError if the copy must be repeated.
  void verify_unit(const PartMoves& part_moves, StagedUnit& staged_unit,
                   job::JobContext& context) const;

 private:
  Snapshot create_snapshot(PartMove& part_move, size_t move_index,
                           const StagingTables& staging_tables, bool should_follow_merges) const;
  bool requires_row_checksum(const PartMoves& part_moves) const;
  std::vector<ShardChange> build_shard_changes(const PartMoves& part_moves) const;
  void create_target_tables(const PartMoves& part_moves, const StagingTables& staging_tables) const;
  std::set<ShardNumber> get_target_shards(const PartMoves& part_moves) const;
  void transfer_parts(const Transfer& transfer, RowFilter row_filter) const;
  Checksum checksum_staged_parts(const PartMoves& part_moves, const Shard& shard,
                                 const TableName& staging_table, job::JobContext& context) const;
  void finalize_staged_parts(const PartMoves& part_moves, ShardChange& shard_change,
                             const TableName& staging_table, job::JobContext& context) const;
  Parts await_replicated_parts(const Shard& shard, const TableName& staging_table,
                               job::JobContext& context) const;

  const Table& table_;
  const MoveOptions& options_;
  TransportSelector transport_selector_;
  std::shared_mutex& rename_mutex_;
};

}  // namespace shunt::clickhouse
