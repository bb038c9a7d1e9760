#pragma once

#include "mysql/chunking/chunk_key.h"

namespace shunt::mysql {

// The progress of one contiguous key range: its unprocessed part and its totals so far.
struct Segment {
  int64_t id = 0;
  KeyRange remaining_range;
  uint64_t remaining_row_count = 0;  // The estimated number of rows in `remaining_range`.
  uint64_t changed_row_count = 0;
  uint64_t chunk_count = 0;

  void advance_to(const KeyBound& bound, uint64_t scanned_row_count);
};

// The persistent state of a job. Each unprocessed row is in the remaining range of exactly one of
// `segments` and `unplanned_segment`.
struct Checkpoint {
  enum class State { kRunning, kDone, kAborted };
  State state = State::kRunning;
  // The job-specific settings, serialized. They are immutable once the checkpoint is created.
  std::string settings;
  // The key range that is not yet split into segments. Its `id` is the last assigned segment ID,
  // and its counters are the totals of the finished segments.
  Segment unplanned_segment;
  // The planned segments, in key order.
  std::vector<Segment> segments;

  // Adds the counters of the finished segments to `unplanned_segment` and removes those segments.
  void merge_finished_segments();
  // Returns the bound before which all rows have been processed.
  const KeyBound& get_low_watermark() const {
    return (segments.empty() ? unplanned_segment : segments.front()).remaining_range.lower_bound;
  }
  // Returns the progress of the entire job, aggregated into one Segment.
  Segment get_total_progress() const;
};

// Storage for a job's Checkpoint. Thread-safe. Methods throw the same exceptions as Connection.
class CheckpointStore {
 public:
  virtual ~CheckpointStore() = default;

  virtual std::optional<Checkpoint> read_checkpoint() = 0;
  // Stores `initial_checkpoint` unless a checkpoint exists. `cursor` is the most recent result of
  // get_cursor() that the journal saved.
  virtual void create_checkpoint(const Checkpoint& initial_checkpoint,
                                 const std::string& cursor) = 0;
  // Replaces `old_checkpoint` with `new_checkpoint`, in which the finished segments are merged and
  // new ones are appended. Throws TransactionConflictError if `old_checkpoint` is stale.
  virtual void add_segments(const Checkpoint& old_checkpoint, const Checkpoint& new_checkpoint) = 0;

  // Returns the segment `segment_id`, waiting for any commit in progress on it. Returns nullopt if
  // it has finished and been merged.
  virtual std::optional<Segment> read_segment(int64_t segment_id) = 0;
  // Updates `old_segment` to `new_segment` and commits the open transaction of `connection`. Throws
  // TransactionConflictError without committing if `old_segment` is stale.
  virtual void commit_chunk(Connection& connection, const Segment& old_segment,
                            const Segment& new_segment) = 0;

  virtual void finish_job(Checkpoint::State state) = 0;
  // Returns the state that the journal must persist for this store, as a JSON object.
  virtual std::string get_cursor() { return "{}"; }
};

// Returns a store that persists the checkpoint only in the journal's cursor. It does not commit
// atomically with the rows, so some chunks run twice after a crash.
std::unique_ptr<CheckpointStore> make_journal_checkpoint_store();

}  // namespace shunt::mysql
