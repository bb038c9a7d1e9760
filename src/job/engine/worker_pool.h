#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "job/engine/job_runner.h"
#include "job/engine/throttler.h"

namespace shunt::job {

// A pool of threads that claim work units from the journal and run their steps. Thread-safe.
class WorkerPool {
 public:
  // The results accumulated since the previous poll_results() or take_results() call.
  struct WorkerResults {
    // These units have completed all steps and await their commit.
    std::vector<WorkUnit> staged_units;
    uint64_t finished_count = 0;
    uint64_t obsolete_count = 0;
    std::exception_ptr error;  // The first non-retryable error of any worker thread.
  };

  // Determines the effect of a unit's non-retryable error. With kOwner it ends the job's run. With
  // kRemoteWorker the unit is requeued for the other processes.
  enum class Role { kOwner, kRemoteWorker };

  WorkerPool(Job& job, Journal& journal, JobId job_id, Throttler& throttler,
             ProgressPrinter& progress_printer, const RunOptions& options,
             Role role = Role::kOwner);
  ~WorkerPool() { stop_workers(); }

  // Starts worker threads up to the Throttler's concurrency limit, waits until a unit ends or
  // `timeout` expires, and returns the accumulated results.
  WorkerResults poll_results(milliseconds timeout);
  // Returns the accumulated results without starting threads or blocking.
  WorkerResults take_results();
  // Frees the staging capacity of `units` after they have been committed or discarded.
  void release_staged_units(std::span<const WorkUnit> units);
  // Cancels the running steps and joins the worker threads.
  void stop_workers();

  uint64_t get_in_flight_size() const;
  // Returns whether no unit is running and the concurrency limit is 0.
  bool is_idle() const;

 private:
  class UnitContext;

  std::optional<WorkUnit> claim_next_unit();
  void run_worker();
  void save_unit(const WorkUnit& unit, UnitState state);
  void run_steps(WorkUnit& unit);
  void run_unit(WorkUnit& unit);
  void schedule_retry(WorkUnit& unit, const std::string& error_message);

  const JobDescriptor descriptor_;
  const std::vector<JobStep> steps_;
  Journal& journal_;
  const JobId job_id_;
  Throttler& throttler_;
  ProgressPrinter& progress_printer_;
  const RunOptions& options_;
  const milliseconds failed_unit_delay_;

  mutable std::mutex mutex_;
  std::condition_variable_any work_available_;
  std::condition_variable results_available_;
  std::stop_source stop_source_;
  WorkerResults results_;
  bool has_unit_ended_ = false;
  int running_count_ = 0;
  size_t staged_unit_count_ = 0;
  uint64_t staged_size_ = 0;
  // The key is the unit ID; an entry is erased when its unit ends.
  std::map<int64_t, uint64_t> processed_size_by_unit_;
  std::list<std::jthread> threads_;
};

}  // namespace shunt::job
