#include "router/planner/carrier.h"

#include <format>

namespace shunt::router {
namespace {

std::string text_from_hex(const Sample& sample, std::string_view digits) {
  if (sample.charset == "binary") return std::format("UNHEX({})", digits);
  return std::format("(CONVERT(UNHEX({}) USING {}) COLLATE {})", digits, sample.charset,
                     sample.collation);
}

std::string integer_type(const Field& field, bool is_column) {
  if (field.type == FieldType::kYear) return "YEAR";
  const bool tiny =
      is_column && field.type == FieldType::kTiny;  // Some drivers make a boolean of it.
  return (tiny ? std::format("TINYINT({})", field.length) : "BIGINT") +
         ((field.flags & Field::kUnsigned) != 0 ? " UNSIGNED" : "");
}

}  // namespace

std::string filled(std::string_view form, std::string_view input) {
  return std::vformat(form, std::make_format_args(input));
}

Carrier Carrier::of(const Sample& sample, bool is_column, std::string_view sql) {
  using Family = Sample::Family;
  const Field& field = sample.field;
  const int fraction = std::min<int>(field.decimals, 6);
  const bool padded = (field.flags & Field::kZeroFill) != 0 && field.type != FieldType::kYear &&
                      field.type != FieldType::kTimestamp;
  switch (padded ? Family::kOther : sample.family(is_column)) {
    case Family::kInteger:
      return {.type = integer_type(field, is_column)};
    case Family::kDecimal:
      return {.type = std::format("DECIMAL(65, {})", field.decimals)};
    case Family::kFloat:
      return {.sent = "{0} + 0e0", .type = field.type == FieldType::kFloat ? "FLOAT" : "DOUBLE"};
    case Family::kDate:
      return {.type =
                  field.type == FieldType::kDate ? "DATE" : std::format("DATETIME({})", fraction)};
    case Family::kTime:  // MySQL 9 can put each NULL of a TIME column in a group of its own.
      return {.sent = "{0} + 0.0",
              .type = "DECIMAL(20, 6)",
              .shown = std::format("CAST({{0}} AS TIME({}))", fraction)};
    case Family::kTimestamp:
      return {
          .sent = std::string(kAsInstant),
          .type = std::format("DECIMAL(20, {})", fraction),
          .shown = std::format(
              "CAST(IF({{0}} = 0, '0000-00-00', FROM_UNIXTIME({{0}})) AS DATETIME({}))", fraction)};
    case Family::kEnum:  // Its position, and then its name.
      return {.sent = "CONCAT(LPAD(CAST({0} AS UNSIGNED), 20, '0'), HEX(CONCAT({0})))",
              .shown = text_from_hex(sample, "SUBSTRING({0}, 21)"),
              .computes = false};
    case Family::kBit:
      if (!is_column) break;
      return {.sent = "CAST({0} AS UNSIGNED)",
              .type = "BIGINT UNSIGNED",
              .shown = std::format("UNHEX(LPAD(HEX({{0}}), {}, '0'))", (field.length + 7) / 8 * 2),
              .computes = false};
    case Family::kText:
      return {.sent = "HEX(CONCAT({0}))",
              .ranked = text_from_hex(sample, "{0}"),
              .sorts = sample.has_text_order(),
              .computes = sample.has_text_order()};
    case Family::kOther:
      break;
  }
  throw PreconditionError("across shards, values of the type of {} cannot be grouped; CAST them",
                          sql);
}

std::string Carrier::declaration(size_t longest) const {
  if (!type.empty()) return type;
  // The server groups by a longer column on disk.
  constexpr size_t kLongestVarChar = 1000;
  return longest > kLongestVarChar ? "LONGBLOB" : std::format("VARBINARY({})", longest + 2);
}

}  // namespace shunt::router
