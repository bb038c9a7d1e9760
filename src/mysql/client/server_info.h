#pragma once

#include "mysql/client/connection_pool.h"
#include "mysql/sql/dialect.h"

namespace shunt::mysql {

enum class Flavor { kMySql, kMariaDb, kTiDb };

// A server's flavor, replication role and default session variables.
struct ServerInfo {
  Endpoint endpoint;
  Flavor flavor = Flavor::kMySql;
  std::string sql_mode;
  std::string time_zone;
  // True if the binary log is enabled and binlog_format is not ROW.
  bool has_statement_binlog = false;
  bool is_read_only = false;

  static ServerInfo query_server(ConnectionPool& pool);

  // Returns the session settings that every connection that writes chunks requires.
  std::vector<std::string> get_writer_settings() const;
};

// Session settings that make a statement from build_delete_by_keys_sql() access only the keys in
// its condition. A DELETE that scans the table waits for every row lock that a client holds, and
// MariaDB ignores index hints on DELETE.
constexpr std::string_view kKeyLookupSettings =
    "sql_safe_updates = 1 /*M! , in_predicate_conversion_threshold = 0 */"
    " /*!80000 , range_optimizer_max_mem_size = 0 */";
std::string build_delete_by_keys_sql(const TableName& table, std::string_view condition);

// Returns the first 32 hexadecimal digits of the SHA-256 hash of `text`, computed by the server.
std::string compute_fingerprint(ConnectionPool& pool, std::string_view text);

}  // namespace shunt::mysql
