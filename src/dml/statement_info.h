#pragma once

#include "dml/options.h"
#include "mysql/schema/dependencies.h"
#include "mysql/sql/syntax.h"

namespace shunt::dml {

// A referential action of a foreign key that the statement triggers, directly or transitively.
struct Cascade {
  mysql::ForeignKey foreign_key;
  bool deletes_rows = false;  // True if the action deletes child rows, false if it updates them.
};

// Plain data that describes a statement and the schema objects that it reads or modifies.
struct StatementInfo {
  // The tables in `statement.row_source` are qualified with their database.
  mysql::Statement statement;
  size_t chunked_table_index = 0;  // The index of `chunked_table` in `statement.row_source.tables`.
  mysql::Table chunked_table;
  // The table that the statement writes. It equals `chunked_table`, except for INSERT and REPLACE.
  mysql::Table target_table;
  // All other tables that the statement reads, with one element per reference.
  std::vector<mysql::TableName> other_read_tables;
  std::vector<mysql::Trigger> triggers;  // The triggers that the statement fires.
  std::vector<Cascade> cascades;
  bool has_self_reference = false;  // Whether `target_table` has a foreign key to itself.
  // The non-InnoDB tables in the database of `target_table`. Only populated if `triggers` is not
  // empty.
  std::vector<std::string> non_transactional_tables;
  // The stored functions that the statement calls and that are not both DETERMINISTIC and NO SQL.
  std::vector<std::string> impure_functions;

  const mysql::TableRef& get_chunked_table_ref() const {
    return statement.row_source.tables[chunked_table_index];
  }
  bool has_verb(mysql::Statement::Verb verb) const { return statement.verb == verb; }
  bool is_insert() const {
    return has_verb(mysql::Statement::Verb::kInsert) || has_verb(mysql::Statement::Verb::kReplace);
  }
};

// Queries the server for the tables, triggers, foreign keys and stored functions that `statement`
// involves. Throws PreconditionError if it uses a view or has no table that can be chunked.
StatementInfo inspect_statement(mysql::ConnectionPool& pool, const mysql::ServerInfo& server_info,
                                mysql::Statement statement, const DmlOptions& options);

}  // namespace shunt::dml
