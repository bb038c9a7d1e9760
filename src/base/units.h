#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace shunt {

constexpr uint64_t kMiB = 1024UL * 1024;
constexpr uint64_t kGiB = 1024 * kMiB;

// Parses a decimal integer. Throws PreconditionError unless it is in [`min_value`, `max_value`].
int parse_integer(const std::string& text, int min_value, int max_value);

// Parses a size or rate such as "500", "20k", "1.5GB" or "100 MiB/s". The unit is case-insensitive.
// Throws PreconditionError if `text` is invalid.
uint64_t parse_size(std::string_view text);

// Parses a duration such as "500ms", "30s", "5m" or "2h". The default unit is seconds. Throws
// PreconditionError if `text` is invalid or exceeds one year.
std::chrono::milliseconds parse_duration(std::string_view text);

// Formats `bytes` in the largest binary unit that fits, such as "1.5 GiB".
std::string format_bytes(uint64_t bytes);
// Formats `count` with thousands separators, such as "1,234,567".
std::string format_count(uint64_t count);
// Formats `duration` with at most two units, such as "4.2 s" or "3 min 20 s".
std::string format_duration(std::chrono::duration<double> duration);

// Formats `count` followed by `noun` in singular or plural form: "1 part", "2,000 parts".
std::string format_plural(uint64_t count, std::string_view noun);

}  // namespace shunt
