#pragma once

#include "job/engine/job.h"
#include "mysql/chunking/chunker.h"
#include "sharding/reshard/reshard_coordinator.h"

namespace shunt::sharding {

// The payload of one work unit: an operation on a key range of the row move at `move_index`.
struct ReshardChunk {
  enum class Operation { kCopy, kVerify, kPurge };
  Operation operation = Operation::kCopy;
  size_t move_index = 0;
  mysql::KeyRange range;

  std::string to_json() const;
  static ReshardChunk parse(const std::string& text);
};

// Splits the rows of all row moves into chunks for one operation.
class ChunkIterator {
 public:
  // A purge scans the source shards if `has_cut_over`, and otherwise the target shards.
  // `row_counts` has the row count of each row move, or 0 if it is unknown. A chunk has at most
  // `max_chunk_rows` rows.
  ChunkIterator(ReshardCoordinator& coordinator, ShardConnections& connections,
                const MapDiff& map_diff, ReshardChunk::Operation operation, bool has_cut_over,
                std::vector<uint64_t> row_counts, uint64_t max_chunk_rows);

  // Returns the next chunk as a work unit, or nullopt after the last. The call can be retried if it
  // throws.
  std::optional<job::WorkUnit> get_next_unit(const std::stop_token& stop_token);

 private:
  void start_row_move();

  ReshardCoordinator& coordinator_;
  ShardConnections& connections_;
  const MapDiff& map_diff_;
  const ReshardChunk::Operation operation_;
  const bool has_cut_over_;
  const std::vector<uint64_t> row_counts_;
  const uint64_t max_chunk_rows_;
  size_t move_index_ = 0;
  std::optional<mysql::Chunker> chunker_;
  mysql::KeyRange remaining_range_;
  bool is_first_chunk_ = true;
  uint64_t target_chunk_rows_ = 0;
};

}  // namespace shunt::sharding
