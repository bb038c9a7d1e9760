#include "mysql/chunking/row_copier.h"

#include <format>

namespace shunt::mysql {
namespace {

std::vector<Column> get_copied_columns(const Table& source, const ChunkKey& key) {
  std::vector<Column> columns = get_writable_columns(source);
  if (key.index_name.empty()) columns.push_back(key.columns.front());
  return columns;
}

}  // namespace

RowCopier::RowCopier(const Table& source, ChunkKey key, TableName target, std::string filter)
    : source_(source.name),
      target_(std::move(target)),
      key_(std::move(key)),
      filter_(std::move(filter)),
      columns_(get_copied_columns(source, key_)),
      row_hasher_(columns_) {}

std::string RowCopier::build_from_clause(const TableName& table,
                                         const std::string& condition) const {
  return std::format(
      "FROM {} {} WHERE {}", table.to_sql(), key_.build_index_hint(),
      filter_.empty() ? condition : std::format("({}) AND ({})", condition, filter_));
}

Checksum RowCopier::transfer_rows(Connection& source_connection, Connection& target_connection,
                                  const std::string& condition, bool should_hash,
                                  const QueryLimits& limits) const {
  RowWriter row_writer(target_connection, target_, columns_, limits);
  Checksum source_checksum;
  source_connection.stream_rows(
      std::format("SELECT {} {}", build_copy_select_list(columns_),
                  build_from_clause(source_, condition)),
      [&](Connection::Fields fields) {
        source_checksum += should_hash ? row_hasher_.hash_row(fields) : Checksum{1};
        row_writer.add_row(fields);
      },
      limits);
  row_writer.flush();
  return source_checksum;
}

Checksum RowCopier::query_checksum(Connection& connection, const std::string& condition,
                                   const QueryLimits& limits) const {
  return row_hasher_.query_checksum(connection, build_from_clause(target_, condition), limits);
}

uint64_t RowCopier::verify_checksum(const Checksum& source_checksum, Connection& target_connection,
                                    const std::string& condition, const QueryLimits& limits) const {
  if (source_checksum == query_checksum(target_connection, condition, limits))
    return source_checksum.row_count;
  throw NonRetryableError(
      "checksum mismatch: {} differs from {} for the rows where {}; the chunk was rolled back",
      target_.to_string(), source_.to_string(), condition.substr(0, 300));
}

uint64_t RowCopier::copy_rows(Connection& source_connection, Connection& target_connection,
                              const KeyRange& range, const QueryLimits& limits) const {
  return verify_checksum(transfer_rows(source_connection, target_connection,
                                       key_.build_range_condition(range, source_), true, limits),
                         target_connection, key_.build_range_condition(range, target_), limits);
}

uint64_t RowCopier::copy_rows(Connection& source_connection, Connection& target_connection,
                              const std::string& condition, const QueryLimits& limits) const {
  return verify_checksum(
      transfer_rows(source_connection, target_connection, condition, true, limits),
      target_connection, condition, limits);
}

uint64_t RowCopier::copy_rows_unverified(Connection& source_connection,
                                         Connection& target_connection,
                                         const std::string& condition,
                                         const QueryLimits& limits) const {
  return transfer_rows(source_connection, target_connection, condition, false, limits).row_count;
}

}  // namespace shunt::mysql
