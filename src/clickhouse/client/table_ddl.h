#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "clickhouse/client/sql.h"
#include "clickhouse/model/settings.h"

namespace shunt::clickhouse {

// A CREATE TABLE statement as the server formats it, parsed into SQL fragments.
struct TableDdl {
  // The definitions of the columns, indices, projections and constraints.
  std::vector<std::string> elements;
  // The engine name without the "Replicated" prefix.
  std::string engine;
  // The Keeper path and the replica name. It is empty if the table is not replicated.
  std::vector<std::string> replication_arguments;
  // The engine arguments that follow `replication_arguments`.
  std::vector<std::string> engine_arguments;
  // The clauses between the engine and SETTINGS, such as PARTITION BY, ORDER BY and TTL.
  std::string clauses;
  Settings settings;
  std::string comment;

  // Throws PreconditionError if `create_sql` is not a CREATE TABLE statement with an engine.
  static TableDdl parse(std::string_view create_sql);

  // Returns a CREATE TABLE IF NOT EXISTS statement for a table `name` with this definition.
  std::string build_create_sql(const TableName& name) const;
  bool is_replicated() const { return !replication_arguments.empty(); }
  // Returns engine_arguments[index], unquoted if it is a single identifier or string literal.
  // Returns "" if `index` is out of range.
  std::string get_engine_argument(size_t index) const;

  bool operator==(const TableDdl&) const = default;
};

// Returns the "name:" prefix of the Keeper path in `ddl`, or "" if the table uses the default
// Keeper. The table must be replicated.
std::string get_keeper_prefix(const TableDdl& ddl);

// Formats `settings` as SQL assignments, for example "a = 1, b = 2".
std::string format_assignments(const Settings& settings);

}  // namespace shunt::clickhouse
