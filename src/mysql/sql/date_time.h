#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace shunt::mysql {

// A user-supplied date and time, with an optional UTC offset.
struct DateTime {
  using Microseconds = std::chrono::microseconds;

  Microseconds local_time{};  // The time since 1970-01-01 00:00:00 in the value's own time zone.
  std::optional<std::chrono::minutes> utc_offset;

  // Parses `text` in a year-first format, such as "2021-12-17", "2021/12/17 17:29",
  // "2021-12-17T17:29:45.5+08:00" or "20211217-17:29:45 +0800 CST". Throws PreconditionError if it
  // is invalid.
  static DateTime parse(std::string_view text);

  // Formats `local_time` as "2021-12-17 17:29:45", followed by the fractional seconds if they are
  // nonzero. `utc_offset` is omitted.
  std::string to_string() const;
  // Returns the time since the Unix epoch. If `utc_offset` is unset, the system time zone applies.
  Microseconds to_unix_time() const;
};

// Formats `duration` as seconds with six decimal places, such as "1639762185.500000".
std::string format_decimal_seconds(DateTime::Microseconds duration);

}  // namespace shunt::mysql
