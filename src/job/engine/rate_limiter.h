#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/wait.h"

namespace shunt::job {

// A token bucket rate limiter that admits reservations in FIFO order. The bucket holds at most 0.25
// seconds' worth of unused tokens. Not thread-safe.
class RateLimiter {
 public:
  // Sets the rate, which also applies to pending reservations. A rate of 0 means unlimited.
  void set_rate(uint64_t tokens_per_second, Clock::time_point now) {
    refill_tokens(now);
    tokens_per_second_ = static_cast<double>(tokens_per_second);
  }

  // Reserves `token_count` tokens and returns a threshold. The caller may proceed once has_tokens()
  // returns true for that threshold.
  double reserve_tokens(uint64_t token_count, Clock::time_point now) {
    refill_tokens(now);
    return reserved_tokens_ += static_cast<double>(token_count);
  }

  bool has_tokens(double token_threshold, Clock::time_point now) {
    refill_tokens(now);
    return generated_tokens_ >= token_threshold;
  }

 private:
  void refill_tokens(Clock::time_point now) {
    double elapsed_seconds =
        std::chrono::duration<double>(now - last_refill_time_.value_or(now)).count();
    generated_tokens_ = tokens_per_second_ == 0
                            ? reserved_tokens_
                            : std::min(generated_tokens_ + elapsed_seconds * tokens_per_second_,
                                       reserved_tokens_ + tokens_per_second_ / 4);
    last_refill_time_ = now;
  }

  double tokens_per_second_ = 0;
  double reserved_tokens_ = 0;
  double generated_tokens_ = 0;
  std::optional<Clock::time_point> last_refill_time_;
};

}  // namespace shunt::job
