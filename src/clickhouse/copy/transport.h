#pragma once

#include "clickhouse/copy/snapshot.h"
#include "clickhouse/copy/staging_tables.h"
#include "clickhouse/model/move_options.h"
#include "clickhouse/model/part_move.h"
#include "job/engine/job.h"

// Functions that copy the rows of a PartMove into the staging tables of its target shards. They do
// not verify the copy; Copier::verify_unit() does.
namespace shunt::clickhouse {

struct Transfer {
  const Table& table;
  const MoveOptions& options;
  const PartMove& part_move;
  // The snapshot of `part_move.parts` on the primary replica of the source shard.
  Snapshot& snapshot;
  StagingTables& staging_tables;
  job::JobContext& context;

  const Node& get_source_node() const {
    return table.cluster->get_shard(part_move.source_shard).get_primary_replica();
  }
  // Requires `part_move.routing` to be kSingleTarget.
  const Node& get_target_node() const {
    return table.cluster->get_shard(part_move.targets.front().shard).get_primary_replica();
  }
};

// Copies the part files through a tar pipeline between two invocations of the --shell command.
void send_files(const Transfer& transfer);

// Copies the part files with ALTER TABLE ... FETCH PARTITION.
void fetch_files(const Transfer& transfer);

enum class RowFilter { kAll, kOutgoing, kRetained };

// Copies the rows that match `row_filter` with INSERT SELECT. It inserts into a Distributed table,
// so that no statement contains a password.
void send_rows(const Transfer& transfer, RowFilter row_filter);

}  // namespace shunt::clickhouse
