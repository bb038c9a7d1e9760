#include "tidb/snapshot_reader.h"

#include <format>

#include "base/strings.h"
#include "mysql/chunking/row_writer.h"

namespace shunt::tidb {
namespace {

using namespace mysql;
using std::chrono::seconds;

constexpr seconds kRaisedGcMaxWaitTime = std::chrono::days(365);

std::vector<std::string> build_reader_settings(Flavor flavor, const DateTime& utc_time) {
  std::vector<std::string> settings = RowWriter::get_session_settings();
  settings.push_back((flavor == Flavor::kTiDb ? "tidb_snapshot = " : "system_versioning_asof = ") +
                     quote_literal(utc_time.to_string()));
  return settings;
}

}  // namespace

DateTime resolve_past_timestamp(ConnectionPool& pool, const DateTime& timestamp) {
  DateTime utc_time{timestamp.to_unix_time()};
  if (!timestamp.utc_offset) {
    const seconds truncated_time = std::chrono::floor<seconds>(timestamp.local_time);
    const QueryResult result = pool.execute(
        std::format("SELECT u, FROM_UNIXTIME(u) = {0} AND {0} NOT IN (FROM_UNIXTIME(u - "
                    "3600), FROM_UNIXTIME(u + 3600),"
                    " FROM_UNIXTIME(u - 1800), FROM_UNIXTIME(u + 1800)) FROM (SELECT "
                    "UNIX_TIMESTAMP({0}) AS u) AS given",
                    "TIMESTAMP " + quote_literal(DateTime{truncated_time}.to_string())));
    if (result.get_uint64(0, 1) != 1) {
      throw PreconditionError(
          "{} is ambiguous or nonexistent in the server's time zone; add a UTC offset, such as "
          "+01:00",
          timestamp.to_string());
    }
    utc_time.local_time = seconds(result.get_uint64()) + (timestamp.local_time - truncated_time);
  }
  if (pool.execute("SELECT UNIX_TIMESTAMP(NOW(6)) > " + format_decimal_seconds(utc_time.local_time))
          .get_uint64() != 1) {
    throw PreconditionError("{} UTC is not in the past; specify an earlier timestamp",
                            utc_time.to_string());
  }
  return utc_time;
}

SnapshotReader::SnapshotReader(const ServerInfo& server_info, ConnectionPool& current_pool,
                               DateTime utc_time, std::unique_ptr<ProgressTable> setting_backup)
    : flavor_(server_info.flavor),
      current_pool_(current_pool),
      utc_time_(utc_time),
      snapshot_pool_(server_info.endpoint, build_reader_settings(flavor_, utc_time)),
      setting_backup_(std::move(setting_backup)) {
  if (flavor_ == Flavor::kMySql) {
    throw PreconditionError(
        "MySQL does not store row history; flashback requires TiDB, or MariaDB with system "
        "versioning");
  }
}

Table SnapshotReader::read_table_schema(const TableName& name) {
  if (flavor_ == Flavor::kTiDb) check_safe_point();
  Table table = read_table(snapshot_pool_, flavor_, name);
  if (table.is_view || (flavor_ == Flavor::kMariaDb && !table.is_system_versioned)) {
    throw PreconditionError(
        "table {} has no row history; flashback requires a base table, created WITH SYSTEM "
        "VERSIONING on MariaDB",
        name.to_string());
  }
  for (const Column& column : table.columns) {
    if (!column.extra.contains("without system versioning")) continue;
    throw PreconditionError(
        "column {} of table {} has no row history, because it is declared WITHOUT SYSTEM "
        "VERSIONING",
        column.name, name.to_string());
  }
  return table;
}

void SnapshotReader::check_safe_point() {
  std::string safe_point_text;
  try {
    safe_point_text =
        current_pool_
            .execute(
                "SELECT VARIABLE_VALUE FROM mysql.tidb WHERE VARIABLE_NAME = 'tikv_gc_safe_point'")
            .get_string();
  } catch (const QueryError& error) {
    // A privilege error is ignored, because TiDB repeats this check for each new snapshot session.
    if (!error.is_access_denied()) throw;
  }
  if (safe_point_text.empty()) return;
  const DateTime safe_point{DateTime::parse(safe_point_text).to_unix_time()};
  if (utc_time_.local_time > safe_point.local_time) return;
  throw PreconditionError(
      "TiDB's GC has passed {} UTC; specify a timestamp after its safe point, {} UTC",
      utc_time_.to_string(), safe_point.to_string());
}

// Returns whether the snapshot's age will exceed tidb_gc_max_wait_time within 30 minutes. GC
// ignores a session whose snapshot is older than that.
bool SnapshotReader::must_raise_gc_max_wait_time() {
  const QueryResult result =
      current_pool_.execute("SELECT UNIX_TIMESTAMP(), @@GLOBAL.tidb_gc_max_wait_time");
  const seconds gc_max_wait_time(result.get_uint64(0, 1));
  return gc_max_wait_time < kRaisedGcMaxWaitTime &&
         seconds(result.get_uint64()) + std::chrono::minutes(30) - utc_time_.local_time >
             gc_max_wait_time;
}

std::string SnapshotReader::describe_snapshot() {
  if (flavor_ != Flavor::kTiDb) return "MariaDB's system versioning";
  return std::string("TiDB's snapshot; a session blocks GC until the run ends") +
         (must_raise_gc_max_wait_time() ? ", and tidb_gc_max_wait_time is raised meanwhile" : "");
}

void SnapshotReader::block_gc() {
  if (flavor_ != Flavor::kTiDb) return;
  std::unique_lock lock(mutex_);
  gc_blocking_connection_.emplace(snapshot_pool_.open_connection());
  lock.unlock();
  renew_gc_block();
}

void SnapshotReader::renew_gc_block() {
  std::lock_guard lock(mutex_);
  if (!gc_blocking_connection_) return;
  if (!gc_blocking_connection_->is_open())
    gc_blocking_connection_.emplace(snapshot_pool_.open_connection());
  gc_blocking_connection_->execute("SELECT 1");
  if (!must_raise_gc_max_wait_time()) return;
  // Even if tidb_gc_max_wait_time is never restored, GC resumes as soon as the session ends.
  setting_backup_->create_checkpoint(
      {.settings = current_pool_.execute("SELECT @@GLOBAL.tidb_gc_max_wait_time").get_string()},
      {});
  try {
    current_pool_.execute(
        std::format("SET GLOBAL tidb_gc_max_wait_time = {}", kRaisedGcMaxWaitTime.count()));
  } catch (const QueryError& error) {
    setting_backup_->delete_checkpoint();
    throw PreconditionError(
        "cannot block GC at {} UTC; raise tidb_gc_max_wait_time above the age of that timestamp. "
        "{}",
        utc_time_.to_string(), error.what());
  }
}

void SnapshotReader::release_gc_block() {
  std::lock_guard lock(mutex_);
  gc_blocking_connection_.reset();
  if (auto backup = setting_backup_->read_checkpoint()) {
    current_pool_.execute(
        std::format("SET GLOBAL tidb_gc_max_wait_time = {}", std::stoll(backup->settings)));
    setting_backup_->delete_checkpoint();
  }
}

}  // namespace shunt::tidb
