#pragma once

#include "mysql/client/connection_pool.h"

// Functions that inspect or alter a table in one shard's database.
namespace shunt::sharding {

// Returns the normalized definition of `table`, or an empty string if the table does not exist.
std::string read_schema_or_empty(mysql::Connection& connection, const std::string& table);
bool has_table(mysql::Connection& connection, const std::string& table);
// Returns whether `table` exists and has a row that matches the SQL predicate `filter`.
bool has_rows(mysql::Connection& connection, const std::string& table,
              std::string_view filter = "TRUE");

// Adds the secondary indexes `index_definitions` that were omitted when `table` was created. Does
// nothing if the table already has such indexes.
void create_deferred_indexes(mysql::ConnectionPool& pool, const std::string& table,
                             const std::vector<std::string>& index_definitions,
                             const std::stop_token& stop_token);

}  // namespace shunt::sharding
