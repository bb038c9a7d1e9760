#include "mysql/client/server_info.h"

#include <format>

#include "base/strings.h"
#include "mysql/sql/dialect.h"

namespace shunt::mysql {

ServerInfo ServerInfo::query_server(ConnectionPool& pool) {
  const QueryResult variables = pool.execute("SELECT VERSION(), @@sql_mode, @@time_zone");
  ServerInfo server_info{pool.get_endpoint(), Flavor::kTiDb, variables.get_string(0, 1),
                         variables.get_string(0, 2)};
  if (pool.acquire_connection()->is_tidb()) return server_info;
  server_info.flavor =
      variables.get_string().contains("MariaDB") ? Flavor::kMariaDb : Flavor::kMySql;
  const QueryResult replication_variables =
      pool.execute("SELECT @@log_bin AND @@binlog_format <> 'ROW', @@read_only");
  server_info.has_statement_binlog = replication_variables.get_uint64(0, 0) != 0;
  server_info.is_read_only = !is_in_word_list(replication_variables.get_string(0, 1), "0 OFF");
  return server_info;
}

std::vector<std::string> ServerInfo::get_writer_settings() const {
  // An optimistic TiDB transaction does not lock the chunk's checkpoint row, and the server may
  // retry it automatically.
  if (flavor == Flavor::kTiDb) return {"tidb_txn_mode = 'pessimistic'"};
  return {"completion_type = 'NO_CHAIN'"};
}

std::string build_delete_by_keys_sql(const TableName& table, std::string_view condition) {
  return std::format("DELETE FROM {} WHERE {} LIMIT 1000000000", table.to_sql(), condition);
}

std::string compute_fingerprint(ConnectionPool& pool, std::string_view text) {
  return pool.execute(std::format("SELECT LEFT(SHA2({}, 256), 32)", quote_literal(text, "binary")))
      .get_string();
}

}  // namespace shunt::mysql
