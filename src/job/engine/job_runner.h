#pragma once

#include "base/retry.h"
#include "job/engine/job.h"
#include "job/engine/progress_printer.h"
#include "job/journal/journal.h"

namespace shunt::job {

struct RunOptions {
  Invocation invocation;
  JobLimitsUpdate limits_update;  // An unset limit retains the value stored in the journal.
  int max_retries = 5;  // The limit applies separately to each unit and each call of a Job method.
  Backoff backoff{.initial_delay = milliseconds(500),
                  .max_delay = std::chrono::minutes(1),
                  .has_jitter = false};
  // The run fails if server load pauses the job for longer than `stall_timeout`.
  milliseconds stall_timeout = std::chrono::minutes(30);
  // The maximum time that a staged unit waits for more units to join its commit.
  milliseconds commit_interval = std::chrono::seconds(20);
  ProgressPrinter::Style progress_style = ProgressPrinter::Style::kHuman;
  std::stop_token interrupt_token;  // The caller triggers it on Ctrl-C.
  bool should_abort = false;  // If true, the run processes no units and closes the job as aborted.
  // `on_wait` is called when the job starts waiting, at most once per minute, and with an empty
  // `reason` when it resumes. It runs on a dedicated thread and must not throw.
  std::function<void(JobId, const std::string& reason)> on_wait;
};

struct RunResult {
  enum class Status { kDone, kAborted, kInterrupted, kFailed };
  Status status = Status::kDone;
  JobId job_id = 0;
  JobTotals totals;
  std::chrono::duration<double> elapsed{};
  std::string error_message;
  JobSummary summary;
};

// Runs or resumes `job` until it completes, fails or is stopped. Throws PreconditionError only if
// the job has modified no data and has left no state on the servers.
RunResult run_job(Job& job, Journal& journal, const RunOptions& options);

// Runs units of the shared job `job_id` as a remote worker, until the job ends, its owner exits, or
// `options.interrupt_token` is triggered. Returns the number of units that this process completed.
// Rethrows a unit's non-retryable error.
uint64_t run_remote_worker(Job& job, Journal& journal, JobId job_id, const RunOptions& options);

}  // namespace shunt::job
