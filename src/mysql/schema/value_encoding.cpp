#include "mysql/schema/value_encoding.h"

#include <format>

#include "base/strings.h"

namespace shunt::mysql {
namespace {

bool is_ordinal_encoded(const Column& column) {
  return column.type == "enum" || column.type == "set" || column.type == "bit";
}

bool is_floating_point(const Column& column) {
  return column.type == "float" || column.type == "double";
}

}  // namespace

bool is_byte_encoded(const Column& column) {
  auto has_type_suffix = [&](std::string_view suffix) { return column.type.ends_with(suffix); };
  return has_type_suffix("char") || has_type_suffix("text") || has_type_suffix("binary") ||
         has_type_suffix("blob") || has_type_suffix("point") || has_type_suffix("linestring") ||
         has_type_suffix("polygon") || column.type.starts_with("geom") || column.type == "vector";
}

ValueEncoding get_value_encoding(const Column& column) {
  if (is_byte_encoded(column)) return ValueEncoding::kBytes;
  if (is_ordinal_encoded(column)) return ValueEncoding::kOrdinal;
  if (is_floating_point(column) || column.is_exact_numeric()) return ValueEncoding::kNumber;
  return column.is_temporal() || is_in_word_list(column.type, "time year") ? ValueEncoding::kTime
                                                                           : ValueEncoding::kText;
}

std::string build_lossless_expression(const Column& column, const std::string& column_reference) {
  if (is_byte_encoded(column)) return std::format("CAST({} AS BINARY)", column_reference);
  if (is_ordinal_encoded(column)) return std::format("CAST({} AS UNSIGNED)", column_reference);
  // The server formats a FLOAT with six significant digits, which loses precision. Adding 0e0
  // converts it to DOUBLE.
  return is_floating_point(column) ? column_reference + " + 0e0" : column_reference;
}

// MySQL formats a floating-point number differently in a result set and in a string conversion. The
// conversion also truncates a computed value to 22 characters, which suffices only for a FLOAT.
std::string build_copy_expression(const Column& column) {
  const std::string name = quote_identifier(column.name);
  if (column.type == "json") return std::format("CAST(CAST({} AS CHAR) AS JSON)", name);
  if (!is_floating_point(column)) return build_lossless_expression(column, name);
  return std::format("CONCAT({}{})", name, column.type == "float" ? " * 1e0" : "");
}

std::string build_copy_select_list(std::span<const Column> columns) {
  return join_strings(columns, ", ", build_copy_expression);
}

std::string build_lossy_json_condition(std::span<const Column> columns) {
  std::string condition = "FALSE";
  for (const Column& column : columns) {
    if (column.type != "json") continue;
    condition +=
        std::format(" OR {} <> {}", quote_identifier(column.name), build_copy_expression(column));
  }
  return condition;
}

std::string build_lossless_literal(const Column& column, std::string_view value) {
  if (is_byte_encoded(column)) {
    return quote_literal(value, column.charset.empty() ? "binary" : column.charset);
  }
  const bool is_number_literal =
      !value.empty() && value.find_first_not_of("0123456789+-.e") == std::string_view::npos;
  if (is_number_literal && is_floating_point(column)) {
    return std::string(value) + (value.contains('e') ? "" : "e0");
  }
  const bool is_numeric_column =
      column.is_exact_numeric() || is_ordinal_encoded(column) || column.type == "year";
  return is_number_literal && is_numeric_column ? std::string(value) : quote_literal(value);
}

}  // namespace shunt::mysql
