#pragma once

#include <climits>
#include <functional>
#include <stop_token>

#include "base/error.h"
#include "base/wait.h"

namespace shunt {

// An exponential backoff: the delay starts at `initial_delay` and doubles up to `max_delay`.
struct Backoff {
  milliseconds initial_delay{0};
  milliseconds max_delay{0};
  bool has_jitter = true;  // If true, each delay is scaled by a random factor from 0.5 to 1.

  // Returns the delay after `failure_count` consecutive failures, counted from 1.
  milliseconds get_delay(int failure_count) const;
  // Sleeps for get_delay(failure_count). Throws CancelledError if `stop_token` interrupts the
  // sleep.
  void sleep_after_failure(int failure_count, const std::stop_token& stop_token) const;
};

enum class RetryDecision {
  kRetry,
  kRetryAndResetCount,  // The attempt made progress, so `failure_count` is reset to 1.
  kRethrow,
};

struct RetryPolicy {
  int max_attempts = INT_MAX;
  Clock::duration timeout = Clock::duration::max();  // It starts with the first attempt.
  Backoff backoff;
  std::stop_token stop_token;
  // If set, `on_error` is called with each RetryableError and the number of consecutive failures,
  // before `max_attempts` and `timeout` are checked.
  std::function<RetryDecision(const RetryableError&, int failure_count)> on_error;
};

// Calls `action` until it returns without throwing RetryableError. Rethrows the last RetryableError
// when `policy` allows no further attempt. Other exceptions propagate immediately.
void call_with_retries(const RetryPolicy& policy, const std::function<void()>& action);

}  // namespace shunt
