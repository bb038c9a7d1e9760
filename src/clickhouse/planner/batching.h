#pragma once

#include "clickhouse/model/part_move.h"

namespace shunt::clickhouse {

struct BatchingOptions {
  std::vector<uint64_t> shard_weights;
  // Whether the engine collapses rows. If so, all moves of a partition are in one commit.
  bool collapses_rows = false;
  // Whether a target shard's existing rows must remain newer than the rows that it receives.
  bool is_order_sensitive = false;
  bool is_newest_first = true;
  size_t max_partitions = 100;
};

// Packs `part_moves`, each of one partition, into work units that are copied and committed
// together. Every part is in at most one unit. If options.is_order_sensitive is set, a unit also
// includes all parts of its partitions on its target shards, so that they can be reattached after
// the incoming parts. This function is pure.
std::vector<PartMoves> batch_part_moves(PartMoves part_moves, const PartsByShard& parts_by_shard,
                                        const BatchingOptions& options);

uint64_t get_total_bytes(const PartMoves& part_moves);

}  // namespace shunt::clickhouse
