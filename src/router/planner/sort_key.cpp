#include "router/planner/sort_key.h"

#include <bit>
#include <charconv>

namespace shunt::router {
namespace {

// The sign, the count of whole digits, and the digits; all inverted below zero.
void encode_decimal(std::string_view text, std::string& into) {
  const bool minus = text.starts_with('-');
  text.remove_prefix(std::min(text.find_first_not_of("-0"), text.size()));
  const size_t whole = std::min(text.find('.'), text.size());
  if (whole < text.size()) text = text.substr(0, text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.remove_suffix(1);
  const bool negative = minus && !text.empty();
  into += negative ? '-' : '0';
  const size_t begin = into.size();
  into += static_cast<char>(whole);
  into += text;
  if (!negative) return;
  into += '\0';
  for (size_t i = begin; i < into.size(); ++i) into[i] = static_cast<char>(~into[i]);
}

void encode_double(std::string_view text, std::string& into) {
  double value = 0;
  std::from_chars(text.begin(), text.end(), value);
  const auto bits = std::bit_cast<uint64_t>(value + 0.0);  // -0 becomes 0.
  const uint64_t ordered = value < 0 ? ~bits : bits | uint64_t{1} << 63;
  for (int shift = 56; shift >= 0; shift -= 8) into += static_cast<char>(ordered >> shift);
}

int against_padding(std::string_view rest, std::string_view padding) {
  if (padding.empty()) return rest.empty() ? 0 : 1;
  for (size_t i = 0; i < rest.size(); ++i) {
    const int order =
        static_cast<uint8_t>(rest[i]) - static_cast<uint8_t>(padding[i % padding.size()]);
    if (order != 0) return order;
  }
  return 0;
}

}  // namespace

void SortKey::encode(Cell value, const Field& field, RowEncoding encoding,
                     std::string& into) const {
  into.clear();
  if (!value) return;
  into += '\1';
  std::string text;
  if (encoding == RowEncoding::kBinary && field.type < FieldType::kDecimal) {
    text = format_binary_value(*value, field.type, (field.flags & Field::kUnsigned) != 0);
    value = text;
  }
  if (kind == Kind::kDecimal) return encode_decimal(*value, into);
  if (kind == Kind::kDouble) return encode_double(*value, into);
  into += *value;
}

int SortKey::compare(std::string_view one, std::string_view other) const {
  const size_t common = std::min(one.size(), other.size());
  int order = one.substr(0, common).compare(other.substr(0, common));
  if (order == 0) {
    const std::string_view fill = common == 0 ? std::string_view() : padding;
    order = against_padding(one.substr(common), fill) - against_padding(other.substr(common), fill);
  }
  return descending ? -order : order;
}

}  // namespace shunt::router
