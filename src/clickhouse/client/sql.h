#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/strings.h"

// This file contains all quoting of ClickHouse SQL, and a minimal tokenizer.
namespace shunt::clickhouse {

std::string quote_literal(std::string_view text);
std::string quote_identifier(std::string_view name);

// Returns the projected `items` as a list of string literals, for example "('a', 'b')". `items`
// must not be empty.
template <typename Range, typename Projection = std::identity>
std::string quote_literal_list(const Range& items, Projection projection = {}) {
  return "(" +
         join_strings(
             items, ", ",
             [&](const auto& item) { return quote_literal(std::invoke(projection, item)); }) +
         ")";
}

// Decodes the backslash escapes of string literals and of the TabSeparated format.
std::string unescape_string(std::string_view text);

struct Token {
  // A kGroup token extends from an opening bracket to the matching closing bracket.
  enum class Kind { kWord, kQuotedName, kString, kGroup, kSymbol };
  Kind kind;
  std::string_view text;

  // Returns whether `text` equals `keyword`, ignoring case.
  bool is_keyword(std::string_view keyword) const;
  // Returns `text` without its enclosing quotes or brackets.
  std::string get_value() const;
};

// Returns tokens that are views into `sql`. Throws PreconditionError if a quote or bracket is
// unterminated.
std::vector<Token> tokenize_sql(std::string_view sql);

// Splits `sql` at the commas that are outside quotes and brackets, and trims each element.
std::vector<std::string> split_list(std::string_view sql);

// The functions that an expression calls and the other identifiers that it references.
struct ExpressionRefs {
  std::vector<std::string> function_names;
  std::vector<std::string> column_names;
};
ExpressionRefs find_expression_refs(std::string_view expression);

struct TableName {
  std::string database;
  std::string table;

  // Parses "db.table", where either name may be in backticks or double quotes. Throws
  // PreconditionError if `text` has another form.
  static TableName parse(std::string_view text);

  std::string to_sql() const { return quote_identifier(database) + "." + quote_identifier(table); }
  std::string to_string() const { return database + "." + table; }
  // Returns a WHERE condition that selects this table's rows from a system table, in which
  // `table_column` holds the table name.
  std::string build_filter_sql(std::string_view table_column = "table") const;

  auto operator<=>(const TableName&) const = default;
};

}  // namespace shunt::clickhouse
