#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "job/engine/concurrency_limiter.h"
#include "job/engine/job.h"
#include "job/engine/rate_limiter.h"
#include "job/journal/journal.h"

namespace shunt::job {

// Limits a job's concurrency and rate by its JobLimits and the last LoadStatus. Thread-safe.
class Throttler {
 public:
  // Applies the limits and the pause request in `job_record`. The rate limit is divided equally
  // among the job's processes.
  void apply_job_record(const JobRecord& job_record);
  // Calls Job::renew_locks() and Job::get_load_status() once before returning, and then once per
  // second until the returned thread is destroyed.
  [[nodiscard]] std::jthread start_load_monitor(Job& job);
  // Throws NonRetryableError if server load has paused the job for longer than `stall_timeout`.
  void check_stall_timeout(milliseconds stall_timeout) const;

  // Returns the maximum number of concurrent units: 0 while paused or outside the time window.
  int get_concurrency_limit() const;
  // Returns why the job is throttled or waiting, or "" if it is neither.
  std::string get_throttle_reason() const;
  // Returns why no unit may start (operator pause, time window or server load), or "" if the job is
  // not waiting.
  std::string get_wait_reason() const;
  // Returns how long server load has continuously paused the job, or 0 if it does not pause it now.
  Clock::duration get_stall_duration() const;
  bool is_server_unreachable() const;

  // Blocks until the rate limit admits `size` and the operator has not paused the job. Throws
  // CancelledError if `stop_token` is triggered.
  void throttle_work(uint64_t size, const std::stop_token& stop_token);

 private:
  void record_load_status(const LoadStatus& load_status);

  mutable std::mutex mutex_;
  std::condition_variable_any limits_changed_;
  JobLimits limits_;
  bool is_paused_ = false;
  RateLimiter rate_limiter_;
  ConcurrencyLimiter concurrency_limiter_;
  LoadStatus load_status_;
  Clock::time_point stall_start_time_ = Clock::now();
};

}  // namespace shunt::job
