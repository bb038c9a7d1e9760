#include "sharding/metadata/table_ddl.h"

#include <format>

#include "base/strings.h"
#include "mysql/chunking/row_hasher.h"
#include "mysql/client/named_lock.h"
#include "mysql/schema/table_ddl.h"
#include "sharding/metadata/shard_metadata.h"

namespace shunt::sharding {

std::string read_schema_or_empty(mysql::Connection& connection, const std::string& table) {
  try {
    return mysql::read_normalized_ddl(connection, {"", table});
  } catch (const mysql::QueryError& error) {
    if (error.get_error_code() != mysql::kErrorNoSuchTable) throw;
    return "";
  }
}

bool has_table(mysql::Connection& connection, const std::string& table) {
  return !read_schema_or_empty(connection, table).empty();
}

bool has_rows(mysql::Connection& connection, const std::string& table, std::string_view filter) {
  const std::string query =
      std::format("SELECT 1 FROM {} WHERE {} LIMIT 1", mysql::quote_identifier(table), filter);
  return has_table(connection, table) &&
         !connection.execute(query, {mysql::kFullTableTimeout}).rows.empty();
}

void create_deferred_indexes(mysql::ConnectionPool& pool, const std::string& table,
                             const std::vector<std::string>& index_definitions,
                             const std::stop_token& stop_token) {
  if (index_definitions.empty()) return;
  const mysql::QueryLimits limits{mysql::kFullTableTimeout, stop_token};
  mysql::Connection session = pool.open_connection();
  // The lock waits for an ALTER TABLE that the server may still be running for a crashed process.
  const std::string lock_name_sql =
      build_lock_name_sql(std::format("keys {}", mysql::compute_crc32(table)));
  mysql::try_acquire_named_lock(session, lock_name_sql, limits.timeout, limits);
  if (!mysql::TableDdl::parse(read_create_table_sql(session, {"", table}))
           .extract_secondary_indexes()
           .empty())
    return;
  session.execute(std::format("ALTER TABLE {} ADD {}", mysql::quote_identifier(table),
                              join_strings(index_definitions, ", ADD ")),
                  limits);
}

}  // namespace shunt::sharding
