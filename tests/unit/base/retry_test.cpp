#include "base/retry.h"

#include <gmock/gmock.h>

#include <set>

#include "unit/exception_message.h"

namespace shunt {
namespace {

using namespace std::chrono_literals;

TEST(Backoff, DelayDoublesUpToMaxDelay) {
  const Backoff backoff{.initial_delay = 100ms, .max_delay = 500ms, .has_jitter = false};

  EXPECT_EQ(backoff.get_delay(1), 100ms);
  EXPECT_EQ(backoff.get_delay(2), 200ms);
  EXPECT_EQ(backoff.get_delay(3), 400ms);
  EXPECT_EQ(backoff.get_delay(4), 500ms);
  EXPECT_EQ(backoff.get_delay(INT_MAX), 500ms);
}

TEST(Backoff, JitterVariesDelayBetweenHalfAndFullValue) {
  const Backoff backoff{.initial_delay = 100ms, .max_delay = 1s};
  std::set<milliseconds> delays;
  for (int i = 0; i < 200; ++i) delays.insert(backoff.get_delay(2));

  EXPECT_GT(delays.size(), 1U);
  EXPECT_GE(*delays.begin(), 100ms);
  EXPECT_LE(*delays.rbegin(), 200ms);
}

class RetryTest : public testing::Test {
 protected:
  // Calls an action under `policy`. Its first `failing_attempt_count` attempts throw
  // RetryableError.
  void run_failing_action(const RetryPolicy& policy, int failing_attempt_count = 100) {
    call_with_retries(policy, [&] {
      if (++attempt_count <= failing_attempt_count)
        throw RetryableError("attempt {}", attempt_count);
    });
  }

  int attempt_count = 0;
};

TEST_F(RetryTest, ReturnsAfterFirstSuccessfulAttempt) {
  run_failing_action({.max_attempts = 3}, 2);
  EXPECT_EQ(attempt_count, 3);
}

TEST_F(RetryTest, RethrowsLastErrorAfterMaxAttempts) {
  EXPECT_EQ(get_exception_message<RetryableError>([&] { run_failing_action({.max_attempts = 3}); }),
            "attempt 3");
}

TEST_F(RetryTest, RethrowsWhenTimeoutExpires) {
  EXPECT_THROW(run_failing_action({.timeout = 20ms, .backoff = {20ms, 20ms, false}}),
               RetryableError);
  EXPECT_LE(attempt_count, 2);
}

TEST_F(RetryTest, ZeroTimeoutAllowsExactlyOneAttempt) {
  EXPECT_EQ(get_exception_message<RetryableError>([&] { run_failing_action({.timeout = 0s}); }),
            "attempt 1");
}

TEST_F(RetryTest, NonRetryableErrorPropagatesWithoutRetry) {
  auto throw_error = [&] { throw NonRetryableError("attempt {}", ++attempt_count); };
  EXPECT_EQ(get_exception_message<NonRetryableError>(
                [&] { call_with_retries({.max_attempts = 3}, throw_error); }),
            "attempt 1");
}

TEST_F(RetryTest, RethrowDecisionEndsRetries) {
  auto handle_error = [](const RetryableError&, int failure_count) {
    return failure_count == 2 ? RetryDecision::kRethrow : RetryDecision::kRetry;
  };
  EXPECT_EQ(get_exception_message<RetryableError>(
                [&] { run_failing_action({.on_error = handle_error}); }),
            "attempt 2");
}

TEST_F(RetryTest, ResetDecisionRestartsFailureCount) {
  std::vector<int> failure_counts;
  auto handle_error = [&](const RetryableError&, int failure_count) {
    failure_counts.push_back(failure_count);
    return attempt_count == 3 ? RetryDecision::kRetryAndResetCount : RetryDecision::kRetry;
  };

  EXPECT_THROW(run_failing_action({.max_attempts = 3, .on_error = handle_error}), RetryableError);
  EXPECT_THAT(failure_counts, testing::ElementsAre(1, 2, 3, 2, 3));
}

TEST_F(RetryTest, StopRequestCancelsBackoff) {
  std::stop_source stop_source;
  stop_source.request_stop();

  EXPECT_THROW(run_failing_action({.backoff = {1h, 1h}, .stop_token = stop_source.get_token()}),
               CancelledError);
  EXPECT_EQ(attempt_count, 1);
}

}  // namespace
}  // namespace shunt
