#pragma once

#include "mysql/chunking/chunk_key.h"
#include "mysql/chunking/row_hasher.h"
#include "mysql/chunking/row_writer.h"

namespace shunt::mysql {

// Copies key ranges of a table into a table with the same columns and key, through a bounded
// buffer. The tables may be on different servers. Both connections must use
// RowWriter::get_session_settings(). Thread-safe.
class RowCopier {
 public:
  // `filter` is an optional SQL condition on unqualified columns. Rows that do not match it are
  // ignored in both tables.
  RowCopier(const Table& source, ChunkKey key, TableName target, std::string filter = {});

  // Inserts the rows of `range` in the open transaction of `target_connection` and returns their
  // count. Throws NonRetryableError if the target's checksum of `range` then differs from the
  // checksum of the rows read.
  uint64_t copy_rows(Connection& source_connection, Connection& target_connection,
                     const KeyRange& range, const QueryLimits& limits) const;

  // Like the overload above, for the rows that match `condition`. `condition` must be valid for
  // both tables; for example, it may qualify columns with a table name that they share, but not
  // with a database.
  uint64_t copy_rows(Connection& source_connection, Connection& target_connection,
                     const std::string& condition, const QueryLimits& limits) const;
  uint64_t copy_rows_unverified(Connection& source_connection, Connection& target_connection,
                                const std::string& condition, const QueryLimits& limits) const;
  // Returns the checksum of the rows that match `condition` in the target table. `connection` may
  // also be to the source server, if the source table has the same name.
  Checksum query_checksum(Connection& connection, const std::string& condition,
                          const QueryLimits& limits) const;

 private:
  std::string build_from_clause(const TableName& table, const std::string& condition) const;
  Checksum transfer_rows(Connection& source_connection, Connection& target_connection,
                         const std::string& condition, bool should_hash,
                         const QueryLimits& limits) const;
  uint64_t verify_checksum(const Checksum& source_checksum, Connection& target_connection,
                           const std::string& condition, const QueryLimits& limits) const;

  TableName source_;
  TableName target_;
  ChunkKey key_;
  std::string filter_;
  std::vector<Column> columns_;
  RowHasher row_hasher_;
};

}  // namespace shunt::mysql
