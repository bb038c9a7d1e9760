#include "sharding/metadata/pause_retrier.h"

#include "base/retry.h"
#include "base/units.h"
#include "sharding/metadata/shard_metadata.h"

namespace shunt::sharding {

milliseconds PauseRetrier::get_time_budget() const {
  return milliseconds(50 << std::min(failure_count_ / 4, 4));
}

bool PauseRetrier::has_few_failures() const { return failure_count_ < 6; }

void PauseRetrier::run_with_retries(const Callback& action, milliseconds timeout,
                                    const std::stop_token& stop_token,
                                    const Callback& before_attempt, const Callback& after_attempt) {
  const auto deadline = Clock::now() + timeout;
  std::optional<Clock::time_point> action_start_time;  // It is set only while `action` runs.
  std::string reported_error;
  // Delays the next attempt by `idle_factor` times this attempt's duration, so that clients can
  // run.
  auto end_attempt = [&](int idle_factor) {
    const auto elapsed = Clock::now() - *std::exchange(action_start_time, std::nullopt);
    max_pause_duration = std::max(max_pause_duration, elapsed);
    after_attempt();
    next_attempt_time_ =
        Clock::now() + std::min<Clock::duration>(elapsed * idle_factor, 4 * kLeaseDuration);
  };
  auto handle_error = [&](const RetryableError& error, int failure_count) {
    if (!action_start_time || !(is_instance<mysql::TransactionConflictError>(error) ||
                                is_instance<mysql::QueryLimitError>(error))) {
      return RetryDecision::kRethrow;
    }
    end_attempt(5);
    if (Clock::now() > deadline) {
      throw NonRetryableError(
          "timed out after {} ({} attempts) waiting for client transactions to drain; last error: "
          "{}",
          format_duration(timeout), failure_count, error.what());
    }
    if (!has_few_failures() && std::exchange(reported_error, error.what()) != error.what())
      report_wait_reason(reported_error);
    failure_count_ = failure_count;
    return RetryDecision::kRetry;
  };
  failure_count_ = 0;
  call_with_retries({.stop_token = stop_token, .on_error = handle_error}, [&] {
    sleep_for(next_attempt_time_ - Clock::now(), stop_token);
    before_attempt();
    if (stop_token.stop_requested()) throw CancelledError();
    action_start_time = Clock::now();
    action();
  });
  end_attempt(2);
}

}  // namespace shunt::sharding
