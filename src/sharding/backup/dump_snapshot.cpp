#include "sharding/backup/dump_snapshot.h"

#include "base/parallel.h"
#include "base/strings.h"
#include "mysql/sql/dialect.h"

namespace shunt::sharding::backup {
namespace {

using TablesByShard = std::map<ShardId, std::set<std::string>>;
// Closing these sessions releases their table locks.
using LockSessions = std::vector<std::optional<mysql::Connection>>;

LockSessions connect_lock_sessions(BackupContext& context, const TablesByShard& tables_by_shard) {
  LockSessions lock_sessions(tables_by_shard.size());
  run_in_parallel(tables_by_shard.size(), [&](size_t i) {
    lock_sessions[i] =
        context.get_pool(std::next(tables_by_shard.begin(), static_cast<long>(i))->first)
            .open_connection();
  });
  return lock_sessions;
}

void open_snapshots(DumpSnapshot& snapshot) {
  run_in_parallel(snapshot.sessions.size(), [&](size_t i) {
    std::next(snapshot.sessions.begin(), static_cast<long>(i))
        ->second.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY");
  });
  snapshot.utc_timestamp =
      snapshot.sessions.begin()->second.execute("SELECT UTC_TIMESTAMP(3)").get_string();
}

// While the read locks are held, no transaction that wrote to the tables is open on any shard. The
// exception is a prepared XA transaction, which may have lost its locks with its session and may
// already be committed on other shards, so XA RECOVER must be empty.
void open_snapshots_under_locks(LockSessions lock_sessions, const TablesByShard& tables_by_shard,
                                milliseconds time_budget, DumpSnapshot& snapshot) {
  auto get_shard_entry = [&](size_t i) {
    return std::next(tables_by_shard.begin(), static_cast<long>(i));
  };
  run_in_parallel(tables_by_shard.size(), [&](size_t i) {
    auto format_read_lock = [](const std::string& table) {
      return mysql::quote_identifier(table) + " READ";
    };
    if (get_shard_entry(i)->second.empty()) return;
    lock_sessions[i]->execute(
        "LOCK TABLES " + join_strings(get_shard_entry(i)->second, ", ", format_read_lock),
        {time_budget});
  });
  run_in_parallel(tables_by_shard.size(), [&](size_t i) {
    if (lock_sessions[i]->execute("XA RECOVER").rows.empty()) return;
    throw mysql::TransactionConflictError(
        "shard {} has a prepared XA transaction; list it with XA RECOVER",
        get_shard_entry(i)->first);
  });
  open_snapshots(snapshot);
  // UNLOCK TABLES fails if a session was closed, which would have released its locks too early.
  run_in_parallel(tables_by_shard.size(),
                  [&](size_t i) { lock_sessions[i]->execute("UNLOCK TABLES"); });
}

}  // namespace

DumpSnapshot DumpSnapshot::open_on_shards(
    BackupContext& context, const std::map<ShardId, std::set<std::string>>& tables_by_shard,
    const std::stop_token& stop_token) {
  DumpSnapshot snapshot;
  TableMask table_mask = 0;
  for (const auto& [shard, table_names] : tables_by_shard) {
    mysql::Connection& session =
        snapshot.sessions.emplace(shard, context.get_pool(shard).open_connection()).first->second;
    // The timeouts are long because a session may wait for other shards' dumps or for a slow disk.
    session.execute(
        "SET SESSION wait_timeout = 86400, net_write_timeout = 3600, lock_wait_timeout = 60");
    session.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ");
    table_mask |= get_table_mask(table_names);
  }
  if (tables_by_shard.size() == 1) {
    open_snapshots(snapshot);
    return snapshot;
  }
  LockSessions lock_sessions = connect_lock_sessions(context, tables_by_shard);
  // The server closes idle sessions, so the lock sessions are reconnected after this time.
  const auto reconnect_time = Clock::now() + std::chrono::seconds(15);
  auto try_open_snapshots = [&](milliseconds time_budget) {
    if (lock_sessions.empty() || Clock::now() > reconnect_time)
      lock_sessions = connect_lock_sessions(context, tables_by_shard);
    const auto start_time = Clock::now();
    open_snapshots_under_locks(std::exchange(lock_sessions, {}), tables_by_shard, time_budget,
                               snapshot);
    snapshot.lock_duration = Clock::now() - start_time;
  };
  context.run_with_write_pause(table_mask, try_open_snapshots, stop_token);
  return snapshot;
}

}  // namespace shunt::sharding::backup
