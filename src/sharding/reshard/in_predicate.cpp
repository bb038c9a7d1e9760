#include "sharding/reshard/in_predicate.h"

#include <format>

#include "base/strings.h"
#include "mysql/schema/value_encoding.h"

namespace shunt::sharding {

std::string build_select_list(const std::vector<mysql::Column>& columns) {
  return join_strings(columns, ", ", [](const mysql::Column& column) {
    return mysql::build_lossless_expression(column, mysql::quote_identifier(column.name));
  });
}

std::string build_in_predicate(const std::vector<mysql::Column>& columns,
                               std::span<const mysql::Row> key_values,
                               bool has_ambiguous_timestamps) {
  auto format_literals = [&](const mysql::Row& row, size_t i) {
    const std::string literal =
        row[i] ? mysql::build_lossless_literal(columns[i], *row[i]) : "NULL";
    std::string literal_list = literal;
    if (!has_ambiguous_timestamps || columns[i].type != "timestamp") return literal_list;
    for (int offset_seconds : {-7200, -3600, -1800, 1800, 3600, 7200}) {
      literal_list += std::format(",{} + INTERVAL {} SECOND", literal, offset_seconds);
    }
    return literal_list;
  };
  auto build_column_predicate = [&](size_t i, const std::string& literal_list) {
    return std::format("{} IN ({})", mysql::quote_identifier(columns[i].name), literal_list);
  };
  if (columns.size() == 1) {
    return build_column_predicate(0, join_strings(key_values, ",", [&](const mysql::Row& row) {
                                    return format_literals(row, 0);
                                  }));
  }
  const std::string disjunction = join_strings(key_values, " OR ", [&](const mysql::Row& row) {
    std::vector<std::string> column_predicates;
    for (size_t i = 0; i < columns.size(); ++i)
      column_predicates.push_back(build_column_predicate(i, format_literals(row, i)));
    return join_strings(column_predicates, " AND ");
  });
  return "(" + disjunction + ")";
}

}  // namespace shunt::sharding
