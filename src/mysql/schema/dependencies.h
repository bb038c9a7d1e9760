#pragma once

#include "mysql/schema/schema.h"
#include "mysql/sql/lexer.h"

// The triggers and foreign keys through which a write to a table has side effects. The results
// include only the objects that the account has the privileges to see.
namespace shunt::mysql {

struct Trigger {
  std::string name;
  std::string timing;  // "BEFORE" or "AFTER".
  std::string event;   // "INSERT", "UPDATE" or "DELETE".
  std::vector<Token> body_tokens;

  bool contains_identifier(std::string_view identifier_name) const;
  // Returns true if the trigger may assign to NEW.`column_name`. The analysis is conservative: it
  // can return a false positive.
  bool may_set_column(std::string_view column_name) const;
};

struct ForeignKey {
  std::string name;
  TableName child_table;
  TableName parent_table;
  std::vector<std::string> child_columns;
  std::vector<std::string> parent_columns;
  std::string on_delete;  // The referential action, such as "CASCADE".
  std::string on_update;
};

std::vector<Trigger> read_triggers(ConnectionPool& pool, const TableName& table);

// Returns the foreign keys whose parent table is `table`.
std::vector<ForeignKey> read_referencing_foreign_keys(ConnectionPool& pool, const TableName& table);

}  // namespace shunt::mysql
