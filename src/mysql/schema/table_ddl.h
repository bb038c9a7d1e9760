#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "mysql/sql/dialect.h"

namespace shunt::mysql {

// A CHECK or FOREIGN KEY constraint of a table.
struct Constraint {
  std::string name;
  // The SQL text after the name of a CHECK constraint, or after the referenced column list of a
  // foreign key.
  std::string clause_suffix;
  // The remaining members are set only for a foreign key. The column names are quoted identifiers.
  std::vector<std::string> columns;
  TableName parent_table;
  std::vector<std::string> parent_columns;

  bool is_foreign_key() const { return !columns.empty(); }
  std::string to_sql() const;
};

// The parsed output of SHOW CREATE TABLE.
struct TableDdl {
  std::vector<std::string> clauses;  // The column and index definitions.
  std::vector<Constraint> constraints;
  std::string table_options;

  // Parses `create_sql`. Throws PreconditionError if it is malformed.
  static TableDdl parse(std::string_view create_sql);

  bool has_foreign_keys() const;
  // Removes the non-unique secondary indexes from `clauses` and returns them. Returns an empty list
  // if adding them later would produce a different table definition.
  std::vector<std::string> extract_secondary_indexes();
  // Removes each column's COLLATE clause if it equals the table's default collation. MySQL prints
  // an inherited collation, but a column created with that explicit clause is printed differently,
  // so its DDL would differ from that of the same column on another shard.
  void remove_inherited_collations();
  std::string build_create_sql(const TableName& table, uint64_t next_auto_increment = 0) const;
};

}  // namespace shunt::mysql
