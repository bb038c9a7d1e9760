#include "mysql/chunking/chunk_key.h"

#include <format>

#include "base/json.h"
#include "base/strings.h"
#include "mysql/schema/value_encoding.h"
#include "mysql/sql/lexer.h"

namespace shunt::mysql {
namespace {

bool is_supported_key_column(const Column& column) {
  return column.is_exact_numeric() || column.is_temporal() ||
         is_in_word_list(column.type,
                         "char varchar binary varbinary enum bit float double time year") ||
         is_in_word_list(column.type, "uuid inet4 inet6");
}

std::string build_column_reference(const Column& column, const TableName& table) {
  return table.to_sql() + "." + quote_identifier(column.name);
}

// Returns an SQL expression that selects a TIMESTAMP unambiguously. When daylight saving time ends,
// two Unix times have the same local time; such a value is selected as "local time|clock shift in
// seconds|Unix time".
std::string build_timestamp_expression(const std::string& column_reference) {
  std::string when_clauses;
  for (int shift_seconds : {1800, 3600, 7200}) {
    when_clauses += std::format(
        " WHEN {0} IN (FROM_UNIXTIME(UNIX_TIMESTAMP({0}) - {1}), FROM_UNIXTIME(UNIX_TIMESTAMP({0})"
        " + {1})) THEN CONCAT({0}, '|{1}|', UNIX_TIMESTAMP({0}))",
        column_reference, shift_seconds);
  }
  return std::format("CASE{} ELSE CONCAT({}) END", when_clauses, column_reference);
}

// Returns a comparison with an ambiguous TIMESTAMP, whose `parts` come from
// build_timestamp_expression(). The local time, widened by the clock shift, bounds the index range,
// and the Unix time is compared exactly.
std::string build_timestamp_comparison(const std::string& column_reference,
                                       std::string_view operator_name,
                                       const std::vector<std::string_view>& parts) {
  auto build_bound_condition = [&](std::string_view bound_operator, char sign) {
    return std::format("{} {} {} {} INTERVAL {} SECOND AND ", column_reference, bound_operator,
                       quote_literal(parts.at(0)), sign, std::stoi(std::string(parts.at(1))));
  };
  return std::format("({}{}UNIX_TIMESTAMP({}) {} {})",
                     operator_name[0] == '<' ? "" : build_bound_condition(">=", '-'),
                     operator_name[0] == '>' ? "" : build_bound_condition("<=", '+'),
                     column_reference, operator_name,
                     build_lossless_literal({.type = "decimal"}, parts.at(2)));
}

// Returns a comparison of an ENUM column with `ordinal`, as an IN list. The index is ordered by
// ordinal, but the server uses it only for equality comparisons with an ordinal.
std::string build_enum_comparison(const Column& column, const std::string& column_reference,
                                  std::string_view operator_name, int64_t ordinal) {
  auto member_count =
      std::ranges::count(tokenize(column.full_type), Token::Kind::kString, &Token::kind);
  std::vector<std::string> matching_ordinals;
  for (int64_t candidate_ordinal = 0; candidate_ordinal <= member_count; ++candidate_ordinal) {
    char relation = candidate_ordinal < ordinal ? '<' : candidate_ordinal > ordinal ? '>' : '=';
    if (operator_name.contains(relation))
      matching_ordinals.push_back(std::to_string(candidate_ordinal));
  }
  return matching_ordinals.empty()
             ? "FALSE"
             : std::format("{} IN ({})", column_reference, join_strings(matching_ordinals, ", "));
}

std::string build_key_literal(const Column& column, const std::string& encoded_value) {
  return build_lossless_literal(column,
                                is_byte_encoded(column) ? from_hex(encoded_value) : encoded_value);
}

// Returns an SQL condition that compares `column` with `value` in index order, where NULL sorts
// first. `operator_name` is one of =, <, <=, > and >=.
std::string build_comparison(const Column& column, const TableName& table,
                             std::string_view operator_name, const Value& value) {
  const std::string column_reference = build_column_reference(column, table);
  if (!value) {
    if (operator_name == "<" || operator_name == ">=")
      return operator_name == "<" ? "FALSE" : "TRUE";
    return column_reference + (operator_name == ">" ? " IS NOT NULL" : " <=> NULL");
  }
  const std::string condition =
      column.type == "enum"
          ? build_enum_comparison(column, column_reference, operator_name, std::stoll(*value))
      : column.type == "timestamp" && value->contains('|')
          ? build_timestamp_comparison(column_reference, operator_name, split_string(*value, '|'))
          : std::format("{} {} {}", column_reference, operator_name,
                        build_key_literal(column, *value));
  return column.is_nullable && operator_name[0] == '<'
             ? std::format("({} OR {} <=> NULL)", condition, column_reference)
             : condition;
}

}  // namespace

std::string KeyBound::to_json() const {
  auto json = nlohmann::json::array({is_after ? "after" : "before"});
  for (const Value& value : values) json.push_back(value ? nlohmann::json(*value) : nullptr);
  return json.dump();
}

KeyBound KeyBound::parse(std::string_view text) {
  const auto json = nlohmann::json::parse(text);
  KeyBound bound{.is_after = json.at(0) == "after"};
  for (size_t i = 1; i < json.size(); ++i) {
    bound.values.push_back(json[i].is_null() ? Value() : json[i].get<std::string>());
  }
  return bound;
}

std::vector<ChunkKey> ChunkKey::list_candidates(const Table& table) {
  std::vector<ChunkKey> keys;
  // TiDB row IDs are not unique across partitions.
  if (table.has_row_id)
    keys.push_back({"", {*table.find_column(kRowIdColumn)}, !table.is_partitioned});
  for (const Index& table_index : table.indexes) {
    ChunkKey key{table_index.name};
    for (size_t i = 0; i < table_index.ordered_column_count &&
                       is_supported_key_column(*table.find_column(table_index.columns[i]));
         ++i) {
      key.columns.push_back(*table.find_column(table_index.columns[i]));
    }
    key.is_unique = table_index.is_unique && key.columns.size() == table_index.columns.size() &&
                    std::ranges::none_of(key.columns, &Column::is_nullable);
    if (!key.columns.empty()) keys.push_back(std::move(key));
  }
  std::ranges::stable_partition(keys, &ChunkKey::is_unique);
  return keys;
}

std::string ChunkKey::build_index_hint() const {
  return index_name.empty() ? "USE INDEX ()"
                            : std::format("FORCE INDEX ({})", quote_identifier(index_name));
}

std::string ChunkKey::build_select_list(const TableName& table) const {
  return join_strings(columns, ", ", [&](const Column& column) {
    const std::string column_reference = build_column_reference(column, table);
    return is_byte_encoded(column)      ? std::format("HEX({})", column_reference)
           : column.type == "timestamp" ? build_timestamp_expression(column_reference)
                                        : build_lossless_expression(column, column_reference);
  });
}

std::string ChunkKey::build_order_by_list(const TableName& table, bool is_descending) const {
  return join_strings(columns, ", ", [&](const Column& column) {
    return build_column_reference(column, table) + (is_descending ? " DESC" : "");
  });
}

// The tuple comparison is expanded with OR, because many servers execute `(a, b) > (x, y)` as a
// full table scan.
std::string ChunkKey::build_range_condition(const KeyRange& range, const TableName& table) const {
  if (range.empty()) return "FALSE";
  const Row& lower_values = range.lower_bound.values;
  const Row& upper_values = range.upper_bound.values;
  std::vector<std::string> conditions;
  size_t common_prefix_length = 0;
  for (; common_prefix_length + 1 < std::min(lower_values.size(), upper_values.size()) &&
         lower_values[common_prefix_length] == upper_values[common_prefix_length];
       ++common_prefix_length) {
    conditions.push_back(build_comparison(columns.at(common_prefix_length), table, "=",
                                          lower_values[common_prefix_length]));
  }
  auto build_bound_condition = [&](const Row& values, const std::string& operator_name,
                                   bool is_inclusive) {
    std::vector<std::string> disjuncts;
    std::string equality_prefix;
    for (size_t i = common_prefix_length; i < values.size(); ++i) {
      const bool is_last_column = i + 1 == values.size();
      disjuncts.push_back(equality_prefix + build_comparison(columns.at(i), table,
                                                             is_last_column && is_inclusive
                                                                 ? operator_name + "="
                                                                 : operator_name,
                                                             values[i]));
      equality_prefix += build_comparison(columns[i], table, "=", values[i]) + " AND ";
    }
    if (disjuncts.size() > 1) disjuncts = {"(" + join_strings(disjuncts, " OR ") + ")"};
    if (!disjuncts.empty()) conditions.push_back(disjuncts.front());
  };
  build_bound_condition(lower_values, ">", !range.lower_bound.is_after);
  build_bound_condition(upper_values, "<", range.upper_bound.is_after);
  return conditions.empty() ? "TRUE" : join_strings(conditions, " AND ");
}

std::string ChunkKey::get_signature() const {
  return index_name + ":" + join_strings(columns, ",", [](const Column& column) {
           return std::format("{} {} {}", column.name,
                              column.is_integer() ? "int" : column.full_type, column.collation);
         });
}

std::string ChunkKey::to_string() const {
  return join_strings(columns, ", ", &Column::name) +
         (index_name.empty() ? "" : " (index " + index_name + ")");
}

std::string ChunkKey::format_bound(const KeyBound& bound) const {
  std::vector<std::string> values;
  for (size_t i = 0; i < bound.values.size(); ++i) {
    values.push_back(bound.values[i] ? build_key_literal(columns.at(i), *bound.values[i]) : "NULL");
  }
  if (values.empty()) return bound.is_after ? "the end" : "the start";
  return values.size() == 1 ? values.front() : "(" + join_strings(values, ", ") + ")";
}

}  // namespace shunt::mysql
