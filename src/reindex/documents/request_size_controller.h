#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "base/units.h"
#include "base/wait.h"

namespace shunt::reindex {

// Adapts the request size for one cluster. An overload or a slow response halves the size, and each
// fast response increases it by one eighth. Thread-safe.
class RequestSizeController {
 public:
  static constexpr size_t kMaxRequestBytes = 4 * kMiB;
  static constexpr size_t kMinRequestBytes = 16 << 10;
  static constexpr std::chrono::seconds kSlowResponseThreshold{5};

  size_t get_request_bytes() const;

  void record_response(Clock::duration latency);
  void record_overload();
  // Permanently lowers the maximum size to half of `request_bytes`, which the server rejected.
  void record_oversized_request(size_t request_bytes);

  // Returns and clears the reason for the last size reduction. Returns std::nullopt if there has
  // been no overload or slow response since the previous call.
  std::optional<std::string> consume_slowdown_reason();

 private:
  void halve_request_size(std::string reason);

  mutable std::mutex mutex_;
  size_t request_bytes_ = kMaxRequestBytes;
  size_t max_request_bytes_ = kMaxRequestBytes;
  std::optional<std::string> slowdown_reason_;
};

}  // namespace shunt::reindex
