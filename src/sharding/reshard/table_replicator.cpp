#include "sharding/reshard/table_replicator.h"

#include <format>

#include "base/parallel.h"
#include "base/strings.h"
#include "mysql/schema/value_encoding.h"
#include "sharding/reshard/in_predicate.h"
#include "sharding/reshard/triggers.h"

namespace shunt::sharding {

using mysql::Connection;
using mysql::QueryLimits;

namespace {

void begin_snapshot(Connection& session) {
  session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ");
  session.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT");
}

}  // namespace

// Checksums are computed from the JSON text, so verification would not detect that a date has
// become a string.
void check_json_is_copyable(Connection& source_session, const mysql::Table& table,
                            const std::string& row_filter) {
  if (std::ranges::count(table.columns, "json", &mysql::Column::type) == 0) return;
  const std::string lossy_json_predicate =
      mysql::build_lossy_json_condition(mysql::get_writable_columns(table));
  const std::string query = std::format("SELECT 1 FROM {} WHERE {} AND ({}) LIMIT 1",
                                        table.name.to_sql(), row_filter, lossy_json_predicate);
  if (source_session.execute(query, {mysql::kFullTableTimeout}).rows.empty()) return;
  throw PreconditionError(
      "table {} has a JSON value with a date, time, binary string or long decimal, which would be "
      "copied as "
      "a string or a double. Convert it first with CAST(CAST(value AS CHAR) AS JSON)",
      table.name.table);
}

TableReplicator::TableReplicator(ShardConnections& connections, const FencingToken& fencing_token,
                                 const MapDiff& map_diff, mysql::Table table,
                                 const std::vector<RowMove>& row_moves)
    : connections_(connections),
      fencing_token_(fencing_token),
      table_(std::move(table)),
      key_(mysql::ChunkKey::list_candidates(table_).front()),
      source_shard_(row_moves.front().source_shard) {
  for (const RowMove& row_move : row_moves) {
    const std::string filter = map_diff.build_row_filter(row_move);
    target_writers_.emplace(row_move.target_shard,
                            TargetWriter{filter, {table_, key_, table_.name, filter}});
  }
}

void TableReplicator::run_in_transaction(ShardId shard,
                                         const std::function<void(Connection&)>& write_rows) {
  auto write_session = connections_.get_pool(shard).acquire_connection();
  fencing_token_.begin_transaction(*write_session);
  write_rows(*write_session);
  write_session->execute("COMMIT");
}

// Rows are deleted by primary key, because a DELETE that scans a range would wait for clients'
// locks on other rows.
uint64_t TableReplicator::delete_rows(Connection& write_session, const TargetWriter& target_writer,
                                      const std::string& row_filter, const QueryLimits& limits) {
  const std::vector<mysql::Column> columns = get_primary_key_columns(table_);
  const std::vector<mysql::Row> primary_keys =
      write_session
          .execute(std::format("SELECT {} FROM {} {} WHERE {} AND {}", build_select_list(columns),
                               table_.name.to_sql(), key_.build_index_hint(), row_filter,
                               target_writer.filter),
                   limits)
          .rows;
  uint64_t deleted_row_count = 0;
  for (size_t offset = 0; offset < primary_keys.size(); offset += kMaxRowsPerStatement) {
    const auto key_batch =
        std::span(primary_keys)
            .subspan(offset, std::min(kMaxRowsPerStatement, primary_keys.size() - offset));
    deleted_row_count +=
        write_session
            .execute(build_delete_by_keys_sql(table_.name, build_in_predicate(columns, key_batch) +
                                                               " AND " + target_writer.filter),
                     limits)
            .affected_row_count;
  }
  return deleted_row_count;
}

uint64_t TableReplicator::copy_range(ShardId target_shard, const mysql::KeyRange& range,
                                     uint64_t expected_row_count, const QueryLimits& limits) {
  const std::shared_lock lock(write_order_mutex_);
  const TargetWriter& target_writer = target_writers_.at(target_shard);
  const std::string row_filter = key_.build_range_condition(range, table_.name);
  uint64_t copied_row_count = 0;
  run_in_transaction(target_shard, [&](Connection& write_session) {
    const uint64_t existing_row_count =
        target_writer.copier.query_checksum(write_session, row_filter, limits).row_count;
    if (existing_row_count > expected_row_count / 2) return;
    if (existing_row_count > 0) delete_rows(write_session, target_writer, row_filter, limits);
    copied_row_count = target_writer.copier.copy_rows_unverified(
        *connections_.get_pool(source_shard_).acquire_connection(), write_session, row_filter,
        limits);
  });
  return copied_row_count;
}

// Calls `visit_page` for each page of the change log, with one SQL condition for the table rows
// that the page references and one for the page's log entries. Returns the number of entries.
uint64_t TableReplicator::for_each_log_page(Connection& snapshot_session, const QueryLimits& limits,
                                            const LogPageVisitor& visit_page) {
  const std::vector<mysql::Column> columns = get_primary_key_columns(table_);
  std::vector<mysql::Column> log_columns = columns;
  for (size_t i = 0; i < log_columns.size(); ++i) log_columns[i].name = std::format("k{}", i);
  uint64_t entry_count = 0;
  for (std::string last_sequence_number = "0";;) {
    const mysql::QueryResult page = snapshot_session.execute(
        std::format("SELECT {}, seq FROM {} WHERE seq > {} ORDER BY seq LIMIT {}",
                    build_select_list(log_columns), get_log_table_name(table_.name.table),
                    last_sequence_number, kMaxRowsPerStatement),
        limits);
    if (page.rows.empty()) return entry_count;
    entry_count += page.rows.size();
    last_sequence_number = *page.rows.back().back();
    visit_page(
        build_in_predicate(columns, page.rows, true),
        "seq IN (" + join_strings(page.rows, ",", [](auto& row) { return *row.back(); }) + ")");
    if (page.rows.size() < kMaxRowsPerStatement) return entry_count;
  }
}

uint64_t TableReplicator::apply_log_snapshot(Connection& snapshot_session, bool deletes_entries,
                                             const QueryLimits& limits) {
  const std::string log_table = get_log_table_name(table_.name.table);
  auto write_to_targets = [&](const std::string& row_filter, bool inserts_rows) {
    for (const auto& [target_shard, target_writer] : target_writers_) {
      run_in_transaction(
          target_shard, [&, &target_writer = target_writer](Connection& write_session) {
            // The DELETE locks the rows, so it also waits for an earlier attempt whose COMMIT is in
            // flight.
            write_session.execute(
                build_delete_by_keys_sql(table_.name, row_filter + " AND " + target_writer.filter),
                limits);
            if (!inserts_rows) return;
            check_json_is_copyable(snapshot_session, table_,
                                   row_filter + " AND " + target_writer.filter);
            target_writer.copier.copy_rows(snapshot_session, write_session, row_filter, limits);
          });
    }
  };
  // A unique value may have moved to a row on an earlier log page. If the log has several pages,
  // all stale copies are therefore deleted before any row is inserted.
  const bool has_secondary_unique_key =
      std::ranges::count(table_.indexes, true, &mysql::Index::is_unique) > 1;
  if (has_secondary_unique_key &&
      !snapshot_session
           .execute(std::format("SELECT 1 FROM {} LIMIT {}, 1", log_table, kMaxRowsPerStatement))
           .rows.empty()) {
    for_each_log_page(snapshot_session, limits,
                      [&](auto& row_filter, auto&) { write_to_targets(row_filter, false); });
  }
  return for_each_log_page(snapshot_session, limits, [&](auto& row_filter, auto& entry_filter) {
    write_to_targets(row_filter, true);
    if (!deletes_entries) return;
    run_in_transaction(source_shard_, [&](Connection& write_session) {
      write_session.execute(mysql::build_delete_by_keys_sql({"", log_table}, entry_filter), limits);
    });
  });
}

uint64_t TableReplicator::apply_change_log(bool deletes_entries, const QueryLimits& limits) {
  const std::lock_guard lock(write_order_mutex_);
  auto snapshot_session = connections_.get_pool(source_shard_).acquire_connection();
  begin_snapshot(*snapshot_session);
  return apply_log_snapshot(*snapshot_session, deletes_entries, limits);
}

TableReplicator::VerificationResult TableReplicator::verify_range(ShardId target_shard,
                                                                  const mysql::KeyRange& range,
                                                                  const QueryLimits& limits) {
  const std::lock_guard lock(write_order_mutex_);
  const TargetWriter& target_writer = target_writers_.at(target_shard);
  const std::string row_filter = key_.build_range_condition(range, table_.name);
  auto snapshot_session = connections_.get_pool(source_shard_).acquire_connection();
  begin_snapshot(*snapshot_session);
  apply_log_snapshot(*snapshot_session, true, limits);
  check_json_is_copyable(*snapshot_session, table_, row_filter + " AND " + target_writer.filter);
  std::array<Checksum, 2> checksums;
  run_in_parallel(2, [&](size_t task_index) {
    checksums.at(task_index) =
        task_index == 0
            ? target_writer.copier.query_checksum(*snapshot_session, row_filter, limits)
            : target_writer.copier.query_checksum(
                  *connections_.get_pool(target_shard).acquire_connection(), row_filter, limits);
  });
  if (checksums[0] == checksums[1]) return {checksums[0].row_count};
  run_in_transaction(target_shard, [&](Connection& write_session) {
    delete_rows(write_session, target_writer, row_filter, limits);
    target_writer.copier.copy_rows(*snapshot_session, write_session, row_filter, limits);
  });
  return {checksums[0].row_count, true};
}

uint64_t TableReplicator::purge_range(ShardId target_shard, ShardId purged_shard,
                                      const mysql::KeyRange& range, const QueryLimits& limits) {
  uint64_t deleted_row_count = 0;
  run_in_transaction(purged_shard, [&](Connection& write_session) {
    deleted_row_count = delete_rows(write_session, target_writers_.at(target_shard),
                                    key_.build_range_condition(range, table_.name), limits);
  });
  return deleted_row_count;
}

std::vector<std::string> TableReplicator::list_uncommitted_writers() {
  const std::string query =
      std::format("SELECT seq, session FROM {} ORDER BY seq LIMIT {}",
                  get_log_table_name(table_.name.table), kMaxRowsPerStatement);
  auto session = connections_.get_pool(source_shard_).acquire_connection();
  session->execute("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED");
  const mysql::QueryResult dirty_read_result = session->execute(query);
  const std::vector<mysql::Row> committed_rows = session->execute(query).rows;
  const std::set<mysql::Row> committed_entries(committed_rows.begin(), committed_rows.end());
  std::set<std::string> session_ids;
  for (const mysql::Row& row : dirty_read_result.rows) {
    if (!committed_entries.contains(row)) session_ids.insert(row.back().value_or(""));
  }
  return {session_ids.begin(), session_ids.end()};
}

}  // namespace shunt::sharding
