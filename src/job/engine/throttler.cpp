#include "job/engine/throttler.h"

#include "base/units.h"

namespace shunt::job {

void Throttler::apply_job_record(const JobRecord& job_record) {
  std::lock_guard lock(mutex_);
  is_paused_ = job_record.control_request == ControlRequest::kPause;
  limits_ = job_record.limits;
  uint64_t process_count = std::max(job_record.process_count, 1);
  rate_limiter_.set_rate((limits_.rate_limit + process_count - 1) / process_count, Clock::now());
  limits_changed_.notify_all();
}

std::jthread Throttler::start_load_monitor(Job& job) {
  auto poll_load_status = [this, &job] {
    try {
      job.renew_locks();
      record_load_status(job.get_load_status());
    } catch (const std::exception& error) {
      record_load_status({LoadStatus::Level::kPause, error.what(), true});
    }
  };
  poll_load_status();
  return std::jthread([poll_load_status](const std::stop_token& stop_token) {
    while (sleep_for(std::chrono::seconds(1), stop_token)) poll_load_status();
  });
}

void Throttler::check_stall_timeout(milliseconds stall_timeout) const {
  if (get_stall_duration() > stall_timeout) {
    throw NonRetryableError("timed out after {} (--patience) while {}",
                            format_duration(stall_timeout), get_throttle_reason());
  }
}

void Throttler::record_load_status(const LoadStatus& load_status) {
  std::lock_guard lock(mutex_);
  // Time during an operator pause or outside the time window does not count toward the stall
  // timeout.
  if (load_status_.level != LoadStatus::Level::kPause || is_paused_ ||
      !limits_.time_window.is_open_now()) {
    stall_start_time_ = Clock::now();
  }
  load_status_ = load_status;
  concurrency_limiter_.record_load_level(load_status.level, limits_.worker_count);
}

int Throttler::get_concurrency_limit() const {
  std::lock_guard lock(mutex_);
  return is_paused_ || !limits_.time_window.is_open_now()
             ? 0
             : concurrency_limiter_.get_limit(limits_.worker_count);
}

std::string Throttler::get_throttle_reason() const {
  if (std::string reason = get_wait_reason(); !reason.empty()) return reason;
  std::lock_guard lock(mutex_);
  return load_status_.level == LoadStatus::Level::kSlowDown ? "throttled: " + load_status_.reason
                                                            : "";
}

std::string Throttler::get_wait_reason() const {
  std::lock_guard lock(mutex_);
  if (is_paused_) return "paused by the operator";
  if (!limits_.time_window.is_open_now())
    return "waiting for the window " + limits_.time_window.to_string();
  return load_status_.level == LoadStatus::Level::kPause ? "waiting: " + load_status_.reason : "";
}

Clock::duration Throttler::get_stall_duration() const {
  std::lock_guard lock(mutex_);
  return load_status_.level == LoadStatus::Level::kPause && !is_paused_ &&
                 limits_.time_window.is_open_now()
             ? Clock::now() - stall_start_time_
             : Clock::duration::zero();
}

bool Throttler::is_server_unreachable() const {
  std::lock_guard lock(mutex_);
  return load_status_.is_unreachable;
}

void Throttler::throttle_work(uint64_t size, const std::stop_token& stop_token) {
  std::unique_lock lock(mutex_);
  double token_threshold = rate_limiter_.reserve_tokens(size, Clock::now());
  auto can_proceed = [&] {
    return !is_paused_ && rate_limiter_.has_tokens(token_threshold, Clock::now());
  };
  while (!stop_token.stop_requested()) {
    if (limits_changed_.wait_for(lock, stop_token, milliseconds(20), can_proceed)) return;
  }
  throw CancelledError();
}

}  // namespace shunt::job
