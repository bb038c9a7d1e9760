#pragma once

#include <algorithm>
#include <atomic>

#include "base/wait.h"

namespace shunt::mysql {

// Adapts the number of rows per chunk so that a transaction takes `target_time`. Thread-safe.
class ChunkSizer {
 public:
  // The minimum chunk size. Below it, per-statement overhead dominates the duration of a chunk.
  static constexpr uint64_t kMinRowCount = 100;

  ChunkSizer(milliseconds target_time, uint64_t max_row_count)
      : target_time_(target_time),
        max_row_count_(max_row_count),
        row_count_(std::min<uint64_t>(1000, max_row_count)) {}

  uint64_t get_row_count() const { return row_count_; }

  // Updates the chunk size after a chunk of `row_count` rows took `elapsed_time`. The size
  // decreases without a rate limit but at most doubles. A fast partial chunk never decreases it.
  void record_chunk(uint64_t row_count, Clock::duration elapsed_time) {
    const double scale_factor =
        std::chrono::duration<double>(target_time_) / std::max(elapsed_time, Clock::duration(1));
    const auto scaled_row_count =
        static_cast<uint64_t>(static_cast<double>(row_count) * std::min(scale_factor, 2.0));
    if (scale_factor < 1 || scaled_row_count > row_count_)
      row_count_ = std::min(std::max(scaled_row_count, kMinRowCount), max_row_count_);
  }

 private:
  const milliseconds target_time_;
  const uint64_t max_row_count_;
  std::atomic<uint64_t> row_count_;
};

}  // namespace shunt::mysql
