#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace shunt::sharding {

// A fixed-point value of a numeric sharding key, with up to 20 integer and 18 fractional digits.
class Decimal {
 public:
  static constexpr int kScale = 18;

  Decimal() = default;
  // Parses a literal such as "7", "-7.50" or "75e-1". Returns nullopt if `text` is malformed or
  // cannot be represented exactly.
  static std::optional<Decimal> parse(std::string_view text);
  // Returns 10 to the power of `exponent`, which must be in [-kScale, 20].
  static Decimal from_power_of_ten(int exponent);
  static Decimal get_upper_bound() { return from_power_of_ten(20); }

  Decimal operator-() const { return Decimal(-scaled_value_); }
  Decimal operator+(Decimal other) const { return Decimal(scaled_value_ + other.scaled_value_); }
  Decimal operator-(Decimal other) const { return *this + -other; }
  auto operator<=>(const Decimal&) const = default;

  // These round down or up to the nearest multiple of `step`.
  Decimal round_down(Decimal step) const;
  Decimal round_up(Decimal step) const { return -(-*this).round_down(step); }
  std::string to_string() const;

 private:
  explicit Decimal(__int128_t scaled_value) : scaled_value_(scaled_value) {}

  __int128_t scaled_value_ = 0;
};

}  // namespace shunt::sharding
