#include "mysql/sql/date_time.h"

#include <format>
#include <regex>

#include "base/error.h"
#include "base/strings.h"

namespace shunt::mysql {

DateTime DateTime::parse(std::string_view text) {
  using namespace std::chrono;
  static const std::regex pattern(R"((\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d)))"
                                  R"((?:(?: +|[t-])(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,6}))?)?)"
                                  R"( *(z|utc|([-+])(\d\d):?(\d\d)(?: (?:[a-z]+|[-+]\d+))?)?)?)");
  const std::string normalized_text = to_lowercase(trim_whitespace(text).substr(0, 64));
  std::smatch match;
  const bool is_match = std::regex_match(normalized_text, match, pattern);
  auto get_group_number = [&](size_t i) { return match[i].matched ? std::stoi(match[i]) : 0; };
  const auto date = year(get_group_number(1)) / (get_group_number(2) + get_group_number(4)) /
                    (get_group_number(3) + get_group_number(5));
  if (!is_match || !date.ok() || get_group_number(6) > 23 || get_group_number(7) > 59 ||
      get_group_number(8) > 59) {
    throw PreconditionError(
        "'{}' is not a valid timestamp; use a year-first format, such as 2021-12-17 17:29:45",
        text.substr(0, 64));
  }
  DateTime date_time{sys_days(date).time_since_epoch() + hours(get_group_number(6)) +
                     minutes(get_group_number(7)) + seconds(get_group_number(8)) +
                     Microseconds(std::stoi(std::format("{:0<6}", match.str(9))))};
  if (match[10].matched) {
    date_time.utc_offset =
        (match[11] == "-" ? -1 : 1) * (hours(get_group_number(12)) + minutes(get_group_number(13)));
  }
  return date_time;
}

std::string DateTime::to_string() const {
  const auto truncated_time = std::chrono::floor<std::chrono::seconds>(local_time);
  return std::format("{:%Y-%m-%d %H:%M:%S}{}", std::chrono::sys_seconds(truncated_time),
                     local_time == truncated_time
                         ? ""
                         : std::format(".{:06}", (local_time - truncated_time).count()));
}

DateTime::Microseconds DateTime::to_unix_time() const {
  if (utc_offset) return local_time - *utc_offset;
  const auto truncated_time = std::chrono::floor<std::chrono::seconds>(local_time);
  const std::time_t seconds = truncated_time.count();
  std::tm calendar_time{};
  gmtime_r(&seconds, &calendar_time);
  calendar_time.tm_isdst = -1;
  return std::chrono::seconds(std::mktime(&calendar_time)) + (local_time - truncated_time);
}

std::string format_decimal_seconds(DateTime::Microseconds duration) {
  const auto magnitude = std::abs(duration.count());
  return std::format("{}{}.{:06}", duration.count() < 0 ? "-" : "", magnitude / 1'000'000,
                     magnitude % 1'000'000);
}

}  // namespace shunt::mysql
