#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shunt::job {

constexpr int kMaxWorkers = 256;

// The daily interval, in local time, during which a job may start units.
class TimeWindow {
 public:
  TimeWindow() = default;  // The default window is always open.

  // Parses a range such as "22:00-06:00", or "always". Throws PreconditionError if `text` is
  // invalid.
  static TimeWindow parse(std::string_view text);

  bool contains(int minute_of_day) const;
  bool is_open_now() const;
  std::string to_string() const;

 private:
  int start_minute_ = 0;
  int end_minute_ = 0;
};

// The limits that the operator may change while a job runs.
struct JobLimits {
  int worker_count = 2;
  uint64_t rate_limit = 0;  // The limit is in size units per second; 0 means unlimited.
  TimeWindow time_window;
};

// A partial update of JobLimits. An unset member leaves the corresponding limit unchanged.
struct JobLimitsUpdate {
  std::optional<int> worker_count;
  std::optional<uint64_t> rate_limit;
  std::optional<TimeWindow> time_window;

  // Parses `text` as the value of the limit `name`, which is "workers", "rate" or "window". Throws
  // PreconditionError if either is invalid.
  void set_limit(std::string_view name, const std::string& text);
  bool empty() const { return !worker_count && !rate_limit && !time_window; }
};

}  // namespace shunt::job
