#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/error.h"
#include "job/journal/work_unit.h"

namespace shunt::job {

// A step throws this if the output of the earlier steps is invalid. The engine retries the unit
// from its first step.
class RestartUnitError : public RetryableError {
  using RetryableError::RetryableError;
};

// A step throws this if the source data changed after the unit was planned. The engine discards the
// unit, and a later batch covers its work.
class ObsoleteUnitError : public Error {
  using Error::Error;
};

// Another process has claimed the unit, so the journal rejects this process's updates to it.
class LeaseLostError : public Error {
 public:
  LeaseLostError() : Error("the unit's lease expired and was acquired by another process") {}
};

// The services that the engine provides to a running job. Thread-safe.
class JobContext {
 public:
  virtual ~JobContext() = default;

  // Records `size` as processed, and blocks while the rate limit is exceeded or the operator has
  // paused the job. Throws CancelledError if the run is stopping.
  virtual void throttle_work(uint64_t size) = 0;
  // Returns a token that is triggered when the run is stopping. Pass it to long-running calls that
  // are safe to cancel.
  virtual std::stop_token get_stop_token() const = 0;
  // Prints `message` for the operator and appends it to the job's log.
  virtual void log_message(const std::string& message) = 0;
  // Throws LeaseLostError if this process no longer holds the unit's lease. A step calls this
  // before a write that a stale lease holder must not perform.
  virtual void verify_lease() {}
};

struct JobStep {
  std::string name;
  // The action must be idempotent, because it runs again after a RetryableError or a crash.
  std::function<void(WorkUnit&, JobContext&)> action;
};

// The input of Job::plan_batch().
struct PlannerState {
  std::string cursor;  // The cursor of the previous UnitBatch, or "" before the first batch.
  uint64_t done_unit_count = 0;  // Counts the completed units of all runs of the job.
  // Counts the units discarded since the previous plan_batch() call.
  uint64_t obsolete_unit_count = 0;
  // Calls its argument with each completed unit, including its `step_data`, regardless of which
  // process ran it.
  std::function<void(const std::function<void(const WorkUnit&)>&)> for_each_done_unit;
};

// The load on the job's servers, which determines whether the engine throttles or pauses the job.
struct LoadStatus {
  enum class Level { kNormal, kSlowDown, kPause };
  Level level = Level::kNormal;
  std::string reason;           // Describes the overload, including the name of the server.
  bool is_unreachable = false;  // If true, a server cannot execute even cleanup statements.
};

// The size of one table on one shard, in JobDescriptor::size_unit.
struct ShardSize {
  std::string table;  // The name is empty if the sizes cover all tables that the job moves.
  std::string shard;
  uint64_t current_size = 0;
  uint64_t planned_size = 0;  // The expected size after the job completes.
};

struct JobReport {
  std::string text;
  std::string json;  // The same report as a serialized JSON object.
};

// The final output of a completed job.
struct JobSummary {
  JobReport report;             // If it is not empty, it replaces the engine's default summary.
  std::string incomplete_work;  // Describes work that the job skipped, such as rejected documents.
};

// The interface through which a command defines its work units and steps. A constructor inspects
// the servers and may throw PreconditionError, but must not modify them.
//
// Steps run concurrently on worker threads. renew_locks() and get_load_status() run on the load
// monitor thread. open(), plan_batch(), commit_units() and close() are called sequentially, only in
// the process that owns the job, and are retried after a RetryableError.
class Job {
 public:
  enum class CloseReason { kDone, kSuspended, kAborted };

  virtual ~Job() = default;

  virtual JobDescriptor get_descriptor() const = 0;

  // Returns the plan that a run would execute, without modifying the servers.
  virtual JobReport preview_plan() = 0;

  // Acquires the job's lock on the servers, and recovers any state left by an interrupted run.
  virtual void open(JobContext& context) = 0;

  virtual UnitBatch plan_batch(const PlannerState& planner_state, JobContext& context) = 0;

  virtual std::vector<JobStep> get_steps() = 0;

  // Irreversibly commits the staged `units`. Returns the IDs of the committed units; the engine
  // marks the other units obsolete.
  virtual std::vector<int64_t> commit_units(std::span<const WorkUnit> /*units*/,
                                            JobContext& /*control*/) {
    return {};
  }

  // Renews the locks and leases that the job holds on the servers. The engine calls it about once
  // per second, starting before open(), immediately before each get_load_status() call and on the
  // same thread. An exception pauses the job.
  virtual void renew_locks() {}

  // Returns the current load on the servers. The first call precedes open(). An exception is
  // treated as LoadStatus::Level::kPause.
  virtual LoadStatus get_load_status() = 0;

  // Returns the shard sizes for status output. The journal stores each shard's first `current_size`
  // as its size before the job, and retains the last sizes of a shard that a later call omits. The
  // engine calls this after each plan_batch() and before that batch's units start, about once per
  // second, and before close(). It runs on the planning thread concurrently with steps, so it
  // should return quickly. Exceptions are ignored.
  virtual std::vector<ShardSize> get_shard_sizes() { return {}; }

  // Ends the run after all steps have returned. If `reason` is kDone or kAborted, it must remove
  // all of the job's temporary state from the servers. It is called after every open(), even if
  // open() threw.
  virtual void close(CloseReason reason, JobContext& context) = 0;

  // Returns the job's final output. The engine calls it after close(CloseReason::kDone).
  virtual JobSummary get_summary() const { return {}; }
};

}  // namespace shunt::job
