#include "job/engine/rate_limiter.h"

#include <gmock/gmock.h>

namespace shunt::job {
namespace {

using namespace std::chrono_literals;

constexpr Clock::time_point kStartTime;

TEST(RateLimiter, AdmitsReservationsInFifoOrder) {
  RateLimiter rate_limiter;
  rate_limiter.set_rate(100, kStartTime);
  const double first_threshold = rate_limiter.reserve_tokens(200, kStartTime);
  const double second_threshold = rate_limiter.reserve_tokens(100, kStartTime);

  EXPECT_FALSE(rate_limiter.has_tokens(first_threshold, kStartTime + 1990ms));
  EXPECT_TRUE(rate_limiter.has_tokens(first_threshold, kStartTime + 2010ms));
  EXPECT_FALSE(rate_limiter.has_tokens(second_threshold, kStartTime + 2990ms));
  EXPECT_TRUE(rate_limiter.has_tokens(second_threshold, kStartTime + 3010ms));
}

TEST(RateLimiter, LimitsBurstAfterIdleTimeToQuarterSecond) {
  RateLimiter rate_limiter;
  rate_limiter.set_rate(100, kStartTime);
  EXPECT_TRUE(
      rate_limiter.has_tokens(rate_limiter.reserve_tokens(25, kStartTime + 1h), kStartTime + 1h));
  EXPECT_FALSE(
      rate_limiter.has_tokens(rate_limiter.reserve_tokens(1, kStartTime + 1h), kStartTime + 1h));
}

TEST(RateLimiter, RateChangeAppliesToPendingReservations) {
  RateLimiter rate_limiter;
  rate_limiter.set_rate(1, kStartTime);
  const double first_threshold = rate_limiter.reserve_tokens(1000, kStartTime);
  const double second_threshold = rate_limiter.reserve_tokens(1'000'000, kStartTime);

  rate_limiter.set_rate(1000, kStartTime + 1s);
  EXPECT_TRUE(rate_limiter.has_tokens(first_threshold, kStartTime + 2s));
  EXPECT_FALSE(rate_limiter.has_tokens(second_threshold, kStartTime + 2s));

  rate_limiter.set_rate(0, kStartTime + 2s);
  EXPECT_TRUE(rate_limiter.has_tokens(second_threshold, kStartTime + 2s));
}

}  // namespace
}  // namespace shunt::job
