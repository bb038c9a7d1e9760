#pragma once

#include <string>

#include "base/wait.h"

namespace shunt::sharding {

// Retries actions that block clients, and spaces the attempts so that clients run unblocked most of
// the time.
class PauseRetrier {
 public:
  using Callback = std::function<void()>;

  // Calls `action` until it completes without a lock conflict or a query limit error. Each attempt
  // may take up to get_time_budget(). `after_attempt` must unblock the clients. Throws
  // CancelledError if `stop_token` is triggered, and NonRetryableError after `timeout`.
  void run_with_retries(
      const Callback& action, milliseconds timeout, const std::stop_token& stop_token,
      const Callback& before_attempt = [] {}, const Callback& after_attempt = [] {});
  // Returns the time limit of one attempt. It doubles from 50 ms every four failures, up to 800 ms.
  milliseconds get_time_budget() const;
  // Returns whether the current run_with_retries() call has had fewer than six failed attempts.
  bool has_few_failures() const;
  Clock::duration max_pause_duration{};
  // It is called with each new error message once has_few_failures() is false.
  std::function<void(const std::string&)> report_wait_reason = [](const std::string&) {};

 private:
  int failure_count_ = 0;
  Clock::time_point next_attempt_time_;
};

}  // namespace shunt::sharding
