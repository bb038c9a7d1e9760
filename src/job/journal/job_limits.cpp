#include "job/journal/job_limits.h"

#include <ctime>
#include <format>

#include "base/error.h"
#include "base/strings.h"
#include "base/units.h"

namespace shunt::job {
namespace {

std::optional<int> parse_minute_of_day(std::string_view text) {
  std::string time_text(trim_whitespace(text));
  if (time_text == "24:00") return 0;
  std::tm parsed_time{};
  const char* parse_end = strptime(time_text.c_str(), "%H:%M", &parsed_time);
  if (parse_end == nullptr || *parse_end != '\0') return std::nullopt;
  return parsed_time.tm_hour * 60 + parsed_time.tm_min;
}

}  // namespace

TimeWindow TimeWindow::parse(std::string_view text) {
  TimeWindow time_window;
  if (to_lowercase(trim_whitespace(text)) == "always") return time_window;
  auto bounds = split_string(text, '-');
  auto start_minute = parse_minute_of_day(bounds.front());
  auto end_minute = parse_minute_of_day(bounds.back());
  if (bounds.size() != 2 || !start_minute || !end_minute || start_minute == end_minute) {
    throw PreconditionError(
        "'{}' is not a daily window; expected two different times, such as 22:00-06:00, or "
        "'always'",
        text);
  }
  time_window.start_minute_ = *start_minute;
  time_window.end_minute_ = *end_minute;
  return time_window;
}

bool TimeWindow::contains(int minute_of_day) const {
  if (start_minute_ < end_minute_)
    return start_minute_ <= minute_of_day && minute_of_day < end_minute_;
  return minute_of_day >= start_minute_ || minute_of_day < end_minute_;
}

bool TimeWindow::is_open_now() const {
  std::time_t now = std::time(nullptr);
  std::tm local_time{};
  localtime_r(&now, &local_time);
  return contains(local_time.tm_hour * 60 + local_time.tm_min);
}

std::string TimeWindow::to_string() const {
  if (start_minute_ == end_minute_) return "always";
  return std::format("{:02}:{:02}-{:02}:{:02}", start_minute_ / 60, start_minute_ % 60,
                     end_minute_ / 60, end_minute_ % 60);
}

void JobLimitsUpdate::set_limit(std::string_view name, const std::string& text) {
  if (name == "workers") {
    worker_count = parse_integer(text, 1, kMaxWorkers);
  } else if (name == "rate") {
    rate_limit = parse_size(text);
  } else if (name == "window") {
    time_window = TimeWindow::parse(text);
  } else {
    throw PreconditionError("unknown job limit '{}'; expected workers, rate or window", name);
  }
}

}  // namespace shunt::job
