#include "sharding/map/decimal.h"

#include <charconv>
#include <format>

namespace shunt::sharding {

std::optional<Decimal> Decimal::parse(std::string_view text) {
  auto consume_sign = [](std::string_view& literal) {
    const bool is_negative = literal.starts_with('-');
    if (is_negative || literal.starts_with('+')) literal.remove_prefix(1);
    return is_negative ? -1 : 1;
  };
  const int sign = consume_sign(text);
  long exponent = 0;
  if (const size_t exponent_index = text.find_first_of("eE");
      exponent_index != std::string_view::npos) {
    std::string_view digits = text.substr(exponent_index + 1);
    const int exponent_sign = consume_sign(digits);
    uint16_t exponent_magnitude = 0;
    const auto [parse_end, error] =
        std::from_chars(digits.begin(), digits.end(), exponent_magnitude);
    if (error != std::errc() || parse_end != digits.end()) return std::nullopt;
    exponent = exponent_sign * exponent_magnitude;
    text = text.substr(0, exponent_index);
  }
  if (text.empty() || text == ".") return std::nullopt;
  const size_t point_index = std::min(text.find('.'), text.size());
  long digit_exponent = static_cast<long>(point_index) + exponent;
  __int128_t scaled_value = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == point_index) continue;
    --digit_exponent;
    if (text[i] == '0') continue;
    if (text[i] < '0' || text[i] > '9' || digit_exponent >= 20 || digit_exponent < -kScale)
      return std::nullopt;
    scaled_value +=
        (text[i] - '0') * from_power_of_ten(static_cast<int>(digit_exponent)).scaled_value_;
  }
  return Decimal(sign * scaled_value);
}

Decimal Decimal::from_power_of_ten(int exponent) {
  static constexpr auto kPowersOfTen = [] {
    std::array<__int128_t, kScale + 21> powers{1};
    for (size_t i = 1; i < powers.size(); ++i) powers[i] = powers[i - 1] * 10;
    return powers;
  }();
  return Decimal(kPowersOfTen.at(exponent + kScale));
}

Decimal Decimal::round_down(Decimal step) const {
  const __int128_t remainder = scaled_value_ % step.scaled_value_;
  return Decimal(scaled_value_ - remainder - (remainder < 0 ? step.scaled_value_ : 0));
}

std::string Decimal::to_string() const {
  std::string digits =
      std::format("{:0{}}", scaled_value_ < 0 ? -scaled_value_ : scaled_value_, kScale + 1);
  digits.insert(digits.size() - kScale, ".");
  digits.erase(digits.find_last_not_of('0') + 1);
  if (digits.ends_with('.')) digits.pop_back();
  return scaled_value_ < 0 ? "-" + digits : digits;
}

}  // namespace shunt::sharding
