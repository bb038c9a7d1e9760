#include "sharding/backup/restore_loader.h"

#include <format>

#include "base/strings.h"
#include "base/units.h"
#include "mysql/chunking/row_writer.h"
#include "mysql/schema/table_ddl.h"
#include "sharding/metadata/table_ddl.h"

namespace shunt::sharding::backup {

void load_block_rows(mysql::ConnectionPool& pool, const DumpBlock& block, const RowBuffer& rows,
                     std::span<const size_t> row_offsets, std::span<const mysql::Column> columns,
                     const std::stop_token& stop_token) {
  std::vector<std::optional<std::string_view>> fields(columns.size());
  const mysql::RowHasher row_hasher(columns);
  Checksum checksum;
  for (size_t offset : row_offsets) {
    rows.read_row(offset, fields);
    checksum += row_hasher.hash_row(fields);
  }
  auto session = pool.acquire_connection();
  session->execute("START TRANSACTION");
  try {
    session->execute(
        std::format("INSERT {} VALUES ({}, {}, {}, {}, FALSE, NULL)", kRestoreStateTable,
                    block.offset, block.table_index, checksum.row_count, checksum.hash_sum),
        {.stop_token = stop_token});
  } catch (const mysql::QueryError& error) {
    if (error.get_error_code() == mysql::kErrorDuplicateKey) return;
    throw;
  }
  mysql::RowWriter writer(*session, {"", StagedTable{block.table_index}.get_staging_name()},
                          columns, {.stop_token = stop_token});
  for (size_t offset : row_offsets) {
    rows.read_row(offset, fields);
    writer.add_row(fields);
  }
  writer.flush();
  session->execute("COMMIT");
}

std::map<uint64_t, uint64_t> read_loaded_row_counts(mysql::ConnectionPool& pool,
                                                    uint64_t first_offset, uint64_t last_offset) {
  const mysql::QueryResult result =
      pool.execute(std::format("SELECT block, row_count FROM {} WHERE block BETWEEN {} AND {}",
                               kRestoreStateTable, first_offset, last_offset));
  std::map<uint64_t, uint64_t> row_counts;
  for (size_t i = 0; i < result.rows.size(); ++i)
    row_counts[result.get_uint64(i, 0)] = result.get_uint64(i, 1);
  return row_counts;
}

std::map<size_t, Checksum> read_loaded_checksums(mysql::ConnectionPool& pool) {
  const mysql::QueryResult result = pool.execute(
      std::format("SELECT number, SUM(row_count), SUM(digest) MOD 18446744073709551616 FROM {}"
                  " WHERE block > 0 GROUP BY number",
                  kRestoreStateTable));
  std::map<size_t, Checksum> checksums;
  for (size_t i = 0; i < result.rows.size(); ++i) {
    checksums[result.get_uint64(i, 0)] = {result.get_uint64(i, 1), result.get_uint64(i, 2)};
  }
  return checksums;
}

void build_indexes_and_verify(mysql::ConnectionPool& pool, const StagedTable& table,
                              std::span<const mysql::Column> columns, const Checksum& sent_checksum,
                              const std::stop_token& stop_token) {
  if (table.is_large)
    create_deferred_indexes(pool, table.get_staging_name(),
                            mysql::TableDdl::parse(table.definition).extract_secondary_indexes(),
                            stop_token);
  const Checksum stored_checksum = mysql::RowHasher(columns).query_checksum(
      *pool.acquire_connection(), "FROM " + mysql::quote_identifier(table.get_staging_name()),
      {mysql::kFullTableTimeout, stop_token});
  if (stored_checksum == sent_checksum) return;
  throw NonRetryableError(
      "{}: the checksum of the staging table for {} differs from the dump: it has {}, and {} were "
      "sent. The "
      "existing tables are unchanged. Abort this job and run the restore again",
      pool.get_endpoint().url.get_address(), table.name,
      format_plural(stored_checksum.row_count, "row"), format_count(sent_checksum.row_count));
}

void check_orphan_rows(mysql::ConnectionPool& pool, const ShardRestorePlan& shard_plan,
                       const std::stop_token& stop_token) {
  for (const StagedTable& table : shard_plan.tables) {
    for (const mysql::Constraint& foreign_key :
         mysql::TableDdl::parse(table.definition).constraints) {
      if (!foreign_key.is_foreign_key() || !foreign_key.parent_table.database.empty()) continue;
      const StagedTable* staged_parent = shard_plan.find_table(foreign_key.parent_table.table);
      const std::string parent_table = staged_parent != nullptr ? staged_parent->get_staging_name()
                                                                : foreign_key.parent_table.table;
      auto session = pool.acquire_connection();
      if (!(table.is_repartitioned ||
            (staged_parent != nullptr && staged_parent->is_repartitioned)) ||
          !has_table(*session, parent_table)) {
        continue;
      }
      std::vector<std::string> join_conditions;
      for (size_t i = 0; i < foreign_key.columns.size(); ++i) {
        join_conditions.push_back(
            std::format("c.{} = p.{}", foreign_key.columns[i], foreign_key.parent_columns.at(i)));
      }
      const std::string query = std::format(
          "SELECT CONCAT_WS(', ', c.{}) FROM {} c WHERE c.{} IS NOT NULL AND NOT EXISTS (SELECT 1"
          " FROM {} p WHERE {}) LIMIT 1",
          join_strings(foreign_key.columns, ", c."),
          mysql::quote_identifier(table.get_staging_name()),
          join_strings(foreign_key.columns, " IS NOT NULL AND c."),
          mysql::quote_identifier(parent_table), join_strings(join_conditions, " AND "));
      const mysql::QueryResult orphan_result =
          session->execute(query, {mysql::kFullTableTimeout, stop_token});
      if (orphan_result.rows.empty()) continue;
      throw NonRetryableError(
          "{}: with this shard map, a row of table {} has no parent row ({}) in table {}, which "
          "violates the foreign key {}. "
          "The existing tables are unchanged. Abort this job, and shard both tables by the "
          "same keys",
          pool.get_endpoint().url.get_address(), table.name, orphan_result.get_string(),
          foreign_key.parent_table.table, foreign_key.name);
    }
  }
}

}  // namespace shunt::sharding::backup
