#pragma once

#include "mysql/schema/schema.h"

// SQL expressions and literals that round-trip the values of any column type without loss.
namespace shunt::mysql {

// Returns true if the values of `column` are transferred as their stored bytes.
bool is_byte_encoded(const Column& column);

// The encoding of the values that build_lossless_expression() selects. kOrdinal is the integer
// value of an ENUM, SET or BIT. kText is the UTF-8 representation of another type, such as JSON or
// UUID.
enum class ValueEncoding { kBytes, kOrdinal, kNumber, kTime, kText };
ValueEncoding get_value_encoding(const Column& column);

// Returns an SQL expression that selects the value of `column` without loss. `column_reference` is
// the quoted, optionally qualified, column name in the query.
std::string build_lossless_expression(const Column& column, const std::string& column_reference);
// Like build_lossless_expression(), but for copying rows: each value has the same text in a result
// set and inside an SQL expression, so that client and server checksums agree.
std::string build_copy_expression(const Column& column);
std::string build_copy_select_list(std::span<const Column> columns);

// Returns an SQL condition that is true for a row whose JSON values change when converted to text
// and back. MySQL's JSON type can contain dates and decimals, which are parsed back as strings and
// doubles; build_copy_expression() selects the converted value.
std::string build_lossy_json_condition(std::span<const Column> columns);

// Returns the SQL literal for `value`, which was selected with build_lossless_expression().
std::string build_lossless_literal(const Column& column, std::string_view value);

}  // namespace shunt::mysql
