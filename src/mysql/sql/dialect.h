#pragma once

#include <string>
#include <string_view>

// Quoting of identifiers and string literals. All generated MySQL statements use these functions,
// whose output has the same meaning in every sql_mode.
namespace shunt::mysql {

std::string quote_identifier(std::string_view name);

// Returns an SQL string literal that contains `bytes` in the character set `charset`.
std::string quote_literal(std::string_view bytes, std::string_view charset = "utf8mb4");

// Compares two identifiers case-insensitively, as the server compares column, index and alias
// names.
bool is_same_identifier(std::string_view lhs, std::string_view rhs);

struct TableName {
  std::string database;  // Empty if the name is unqualified.
  std::string table;

  std::string to_sql() const;
  std::string to_string() const;
  // Returns true if the names are equal ignoring case. They may then refer to the same table,
  // depending on the server's lower_case_table_names.
  bool equals_ignoring_case(const TableName& other) const;
};

}  // namespace shunt::mysql
