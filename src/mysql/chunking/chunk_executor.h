#pragma once

#include <condition_variable>
#include <set>

#include "mysql/chunking/checkpoint_store.h"
#include "mysql/chunking/chunk_sizer.h"
#include "mysql/chunking/chunker.h"
#include "mysql/chunking/table_lock.h"
#include "mysql/client/load_monitor.h"

namespace shunt::mysql {

struct ChunkOptions {
  milliseconds chunk_time{200};  // The target duration of each chunk's transaction.
  uint64_t max_rows = 100'000;
  LoadMonitorOptions load_monitor;
  // Receives progress lines for the log file. It is called from multiple threads.
  std::function<void(const std::string&)> log = [](const std::string&) {};
};

// The job-specific part of chunk processing. A job builds it after loading its ChunkPlan from the
// checkpoint.
struct ChunkHandler {
  const Chunker* chunker = nullptr;
  ConnectionPool* writer_pool = nullptr;
  // Processes one key range in the connection's open transaction and returns the number of changed
  // rows.
  std::function<uint64_t(Connection&, const KeyRange&, const QueryLimits&)> apply_chunk;
  bool is_sequential = false;  // If true, chunks run one at a time, in key order.
};

// Implements a job that processes a table in small transactions; its methods correspond to those of
// job::Job. The planner splits the key range into segments slightly ahead of the workers, and each
// worker splits its segment into chunks. Chunk boundaries are therefore found in parallel, and
// workers access disjoint key ranges.
class ChunkExecutor {
 public:
  // `table` is the table that acquire_lock() locks against other jobs. Throws PreconditionError if
  // the server is read-only or the lag of a replica cannot be read.
  ChunkExecutor(const ServerInfo& server_info, ConnectionPool& pool, const TableName& table,
                ChunkOptions options);

  static job::JobDescriptor make_job_descriptor(std::string kind, std::string job_key);

  void acquire_lock() { table_lock_.acquire(); }
  // Sets the checkpoint store, which must outlive this object, and the handler. Call it before the
  // first plan_units().
  void initialize(CheckpointStore& checkpoint_store, ChunkHandler handler);
  bool is_initialized() const { return checkpoint_store_ != nullptr; }
  job::UnitBatch plan_units(job::JobContext& context);
  job::JobStep make_step();
  void renew_lock();
  job::LoadStatus read_load_status();
  void release_lock() { table_lock_.release(); }

  // Returns the key range of the first chunk of `remaining_range`.
  KeyRange get_first_chunk_range(const Chunker& chunker, const KeyRange& remaining_range) const;
  // Returns the label and value of each line that describes `chunk_plan` in the plan output.
  std::vector<std::vector<std::string>> describe_plan(const ChunkPlan& chunk_plan) const;

 private:
  size_t wait_for_demand(const std::stop_token& stop_token);
  void add_segments(Checkpoint& checkpoint, size_t segment_demand,
                    const std::stop_token& stop_token) const;
  void log_progress(const Checkpoint& checkpoint);
  void process_segment(int64_t segment_id, job::JobContext& context);
  Segment commit_chunk(const Segment& segment, uint64_t row_count, job::JobContext& context);

  const ChunkOptions options_;
  LoadMonitor load_monitor_;
  TableLock table_lock_;
  ChunkSizer chunk_sizer_;
  CheckpointStore* checkpoint_store_ = nullptr;
  ChunkHandler handler_;
  uint64_t unplanned_row_count_ = 0;
  std::optional<KeyBound> last_logged_bound_;
  std::atomic<bool> is_paused_ = false;
  std::once_flag slow_chunk_warning_flag_;

  std::mutex mutex_;
  std::condition_variable_any demand_changed_;
  std::set<int64_t> issued_segment_ids_;  // The unfinished segments that were issued as work units.
  size_t running_segment_count_ = 0;
};

}  // namespace shunt::mysql
