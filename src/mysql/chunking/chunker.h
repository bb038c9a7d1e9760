#pragma once

#include "mysql/chunking/chunk_key.h"

namespace shunt::mysql {

// How chunk boundaries are found: by arithmetic on an integer ID, by time intervals, or by scanning
// an index.
enum class ChunkMethod { kIdRange, kTimeInterval, kIndexScan };

// The key, key range and method with which a job iterates over its table. The plan is fixed when
// the job first starts.
struct ChunkPlan {
  ChunkMethod method = ChunkMethod::kIndexScan;
  ChunkKey key;
  KeyRange range;
  // The server's estimate of the number of rows in `range`.
  uint64_t estimated_row_count = 0;
  // The interval length for ChunkMethod::kTimeInterval: in seconds for a temporal column, or in the
  // column's own unit for a numeric one.
  uint64_t interval = 0;

  std::string to_json() const;
  // Parses the output of to_json(). Throws PreconditionError if the key columns of `table` no
  // longer match the stored signature.
  static ChunkPlan parse(std::string_view text, const Table& table);

  // Returns the estimated number of rows per ID value in `range`, or 0 if `key` is not an integer
  // ID.
  double get_id_density() const;
  std::string to_string() const;
};

// The minimum ID density for ChunkMethod::kIdRange. Below it, an ID range contains too few rows.
constexpr double kMinIdDensity = 0.2;

// Looks up key values in a table by scanning the key's index. Thread-safe.
class IndexScanner {
 public:
  // `alias` is the table alias that the `filter` arguments use, if any.
  IndexScanner(ConnectionPool& pool, TableName table, ChunkKey key, const std::string& alias = {});

  // Returns the bound after the row at zero-based `row_offset` in `range`, or nullopt if `range`
  // has too few rows.
  std::optional<KeyBound> find_nth_key(const KeyRange& range, uint64_t row_offset,
                                       const QueryLimits& limits = {}) const;
  std::optional<KeyBound> find_last_key(const KeyRange& range, const std::string& filter = "TRUE",
                                        const QueryLimits& limits = {}) const;
  // Returns the subrange of `range` from the first to the last row that matches `filter`.
  KeyRange narrow_range(const KeyRange& range, const std::string& filter = "TRUE") const;
  uint64_t count_rows(const KeyRange& range, const QueryLimits& limits = {}) const;
  uint64_t estimate_row_count(const KeyRange& range) const;

  const TableName& get_qualifier() const { return qualifier_; }

 private:
  std::optional<KeyBound> find_key(const KeyRange& range, const std::string& filter,
                                   bool is_descending, uint64_t row_offset,
                                   const QueryLimits& limits) const;

  ConnectionPool& pool_;
  ChunkKey key_;
  TableName qualifier_;
  std::string table_reference_;
};

// Splits chunks and segments off the start of a key range. Thread-safe.
class Chunker {
 public:
  struct SplitPoint {
    KeyBound end;
    // The approximate number of rows before `end`. Unset if the range had fewer rows than
    // requested.
    std::optional<uint64_t> row_count;
  };

  Chunker(ConnectionPool& pool, const TableName& table, ChunkPlan chunk_plan)
      : chunk_plan_(std::move(chunk_plan)), index_scanner_(pool, table, chunk_plan_.key) {}

  // Returns the end of a chunk of about `row_count` rows at the start of `range`. The end is always
  // after the start of `range`. The chunk exceeds `max_row_count` rows only if it has duplicate
  // keys.
  SplitPoint find_chunk_end(const KeyRange& range, uint64_t row_count,
                            const QueryLimits& limits = {},
                            uint64_t max_row_count = INT64_MAX) const;
  // Like find_chunk_end(), but always sets SplitPoint::row_count. With ChunkMethod::kTimeInterval,
  // the segment spans at most one interval.
  SplitPoint find_segment_end(KeyRange range, uint64_t row_count,
                              const QueryLimits& limits = {}) const;

  const ChunkPlan& get_chunk_plan() const { return chunk_plan_; }

 private:
  SplitPoint find_id_chunk_end(const KeyRange& range, uint64_t row_count, const QueryLimits& limits,
                               uint64_t max_row_count) const;
  KeyBound find_interval_end(const KeyRange& range, const QueryLimits& limits) const;

  ChunkPlan chunk_plan_;
  IndexScanner index_scanner_;
};

}  // namespace shunt::mysql
