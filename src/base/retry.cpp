#include "base/retry.h"

#include <algorithm>
#include <random>

namespace shunt {

milliseconds Backoff::get_delay(int failure_count) const {
  constexpr int kMaxDoublings = 20;
  const milliseconds delay =
      std::min(initial_delay * (1 << std::clamp(failure_count - 1, 0, kMaxDoublings)), max_delay);
  if (!has_jitter) return delay;
  std::random_device random_device;
  return milliseconds(
      std::uniform_int_distribution(delay.count() / 2, delay.count())(random_device));
}

void Backoff::sleep_after_failure(int failure_count, const std::stop_token& stop_token) const {
  if (!sleep_for(get_delay(failure_count), stop_token)) throw CancelledError();
}

void call_with_retries(const RetryPolicy& policy, const std::function<void()>& action) {
  const auto start_time = Clock::now();
  for (int failure_count = 1;; ++failure_count) {
    try {
      return action();
    } catch (const RetryableError& error) {
      const RetryDecision decision =
          policy.on_error ? policy.on_error(error, failure_count) : RetryDecision::kRetry;
      if (decision == RetryDecision::kRetryAndResetCount) failure_count = 1;
      if (decision == RetryDecision::kRethrow || failure_count >= policy.max_attempts ||
          Clock::now() - start_time >= policy.timeout) {
        throw;
      }
    }
    policy.backoff.sleep_after_failure(failure_count, policy.stop_token);
  }
}

}  // namespace shunt
