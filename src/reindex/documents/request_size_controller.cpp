#include "reindex/documents/request_size_controller.h"

#include <algorithm>
#include <utility>

namespace shunt::reindex {

size_t RequestSizeController::get_request_bytes() const {
  std::lock_guard lock(mutex_);
  return std::min(request_bytes_, max_request_bytes_);
}

void RequestSizeController::record_response(Clock::duration latency) {
  if (latency > kSlowResponseThreshold) return halve_request_size("responds slowly");
  std::lock_guard lock(mutex_);
  if (latency < kSlowResponseThreshold / 2)
    request_bytes_ = std::min(request_bytes_ + request_bytes_ / 8, max_request_bytes_);
}

void RequestSizeController::record_overload() {
  halve_request_size("is overloaded and rejects requests");
}

void RequestSizeController::record_oversized_request(size_t request_bytes) {
  std::lock_guard lock(mutex_);
  max_request_bytes_ = std::clamp(request_bytes / 2, kMinRequestBytes, max_request_bytes_);
}

std::optional<std::string> RequestSizeController::consume_slowdown_reason() {
  std::lock_guard lock(mutex_);
  return std::exchange(slowdown_reason_, std::nullopt);
}

void RequestSizeController::halve_request_size(std::string reason) {
  std::lock_guard lock(mutex_);
  request_bytes_ = std::max(std::min(request_bytes_, max_request_bytes_) / 2, kMinRequestBytes);
  slowdown_reason_ = std::move(reason);
}

}  // namespace shunt::reindex
