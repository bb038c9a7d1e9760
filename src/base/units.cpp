#include "base/units.h"

#include <array>
#include <charconv>
#include <cmath>
#include <format>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/strings.h"

namespace shunt {
namespace {

std::optional<double> parse_with_unit(std::string_view text,
                                      const std::map<std::string, double>& multipliers) {
  text = trim_whitespace(text);
  double number = 0;
  auto [suffix_begin, error_code] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  auto multiplier_it = multipliers.find(to_lowercase(trim_whitespace({suffix_begin, text.end()})));
  if (error_code != std::errc() || multiplier_it == multipliers.end()) return std::nullopt;
  double value = number * multiplier_it->second;
  // A non-zero value below 1 is rejected, because it could round to 0, which means "unlimited".
  if (value != 0 && !(value >= 1 && value < 1e18)) return std::nullopt;
  return std::round(value);
}

}  // namespace

int parse_integer(const std::string& text, int min_value, int max_value) {
  int value = 0;
  auto [parse_end, error_code] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error_code == std::errc() && *parse_end == '\0' && value >= min_value && value <= max_value)
    return value;
  throw PreconditionError("'{}' is not an integer from {} to {}", text, min_value, max_value);
}

uint64_t parse_size(std::string_view text) {
  std::map<std::string, double> multipliers;
  double decimal_multiplier = 1;
  double binary_multiplier = 1;
  for (std::string prefix : {"", "k", "m", "g", "t"}) {
    for (const char* rate_suffix : {"", "/s"}) {
      multipliers[prefix + rate_suffix] = multipliers[prefix + "b" + rate_suffix] =
          decimal_multiplier;
      if (!prefix.empty())
        multipliers[prefix + "i" + rate_suffix] = multipliers[prefix + "ib" + rate_suffix] =
            binary_multiplier;
    }
    decimal_multiplier *= 1000;
    binary_multiplier *= 1024;
  }
  if (auto value = parse_with_unit(text, multipliers)) return static_cast<uint64_t>(*value);
  throw PreconditionError(
      "'{}' is not a valid size; expected a value such as 5000, 200MB or 1.5GiB", text);
}

std::chrono::milliseconds parse_duration(std::string_view text) {
  auto value = parse_with_unit(
      text, {{"", 1e3}, {"ms", 1}, {"s", 1e3}, {"m", 6e4}, {"min", 6e4}, {"h", 3.6e6}});
  constexpr double kMaxDurationMs = 3.2e10;
  if (value && *value <= kMaxDurationMs)
    return std::chrono::milliseconds(static_cast<int64_t>(*value));
  throw PreconditionError(
      "'{}' is not a duration of at most one year; expected a value such as 30s, 5m or 2h", text);
}

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return std::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit_index = 0;
  for (; value >= 1024; ++unit_index) value /= 1024;
  return std::format("{:.1f} {}", value, kUnits.at(unit_index));
}

std::string format_count(uint64_t count) {
  return count < 1000 ? std::to_string(count)
                      : std::format("{},{:03}", format_count(count / 1000), count % 1000);
}

std::string format_duration(std::chrono::duration<double> duration) {
  auto seconds = static_cast<int64_t>(duration.count());
  if (seconds < 60) return std::format("{:.1f} s", duration.count());
  if (seconds < 3600) return std::format("{} min {} s", seconds / 60, seconds % 60);
  return std::format("{} h {} min", seconds / 3600, seconds / 60 % 60);
}

std::string format_plural(uint64_t count, std::string_view noun) {
  return std::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

}  // namespace shunt
