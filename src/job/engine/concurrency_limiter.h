#pragma once

#include <algorithm>

#include "job/engine/job.h"

namespace shunt::job {

// Derives a concurrency limit from load samples by additive increase and multiplicative decrease:
// kNormal adds 1, kSlowDown halves the limit, and kPause sets it to 0. Under sustained kSlowDown,
// the limit is 1 for one sample in four and 0 otherwise.
class ConcurrencyLimiter {
 public:
  void record_load_level(LoadStatus::Level level, int worker_count) {
    int current_limit = std::min(limit_, worker_count);
    if (level == LoadStatus::Level::kNormal) {
      limit_ = current_limit + 1 >= worker_count ? kUnlimited : current_limit + 1;
    } else if (level == LoadStatus::Level::kPause) {
      limit_ = 0;
    } else {
      idle_sample_count_ = current_limit == 0 ? idle_sample_count_ + 1 : 0;
      limit_ = idle_sample_count_ >= 3 ? 1 : current_limit / 2;
    }
  }

  int get_limit(int worker_count) const { return std::min(limit_, worker_count); }

 private:
  static constexpr int kUnlimited = 1 << 30;
  int limit_ = kUnlimited;
  int idle_sample_count_ = 0;
};

}  // namespace shunt::job
