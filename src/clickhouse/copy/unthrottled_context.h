#pragma once

#include <thread>

#include "base/wait.h"
#include "job/engine/job.h"

namespace shunt::clickhouse {

// A JobContext for copies outside a work unit. It ignores the job's rate limit and pause state.
class UnthrottledContext final : public job::JobContext {
 public:
  UnthrottledContext() = default;
  // Triggers the stop token after `timeout`.
  explicit UnthrottledContext(Clock::duration timeout)
      : timer_thread_([this, timeout](const std::stop_token& stop_token) {
          if (sleep_for(timeout, stop_token)) stop_source_.request_stop();
        }) {}

  void throttle_work(uint64_t /*size*/) override {
    if (stop_source_.stop_requested()) throw CancelledError();
  }
  std::stop_token get_stop_token() const override { return stop_source_.get_token(); }
  void log_message(const std::string& /*message*/) override {}

 private:
  std::stop_source stop_source_;
  std::jthread timer_thread_;
};

}  // namespace shunt::clickhouse
