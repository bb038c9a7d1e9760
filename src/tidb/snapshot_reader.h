#pragma once

#include "mysql/chunking/progress_table.h"
#include "mysql/sql/date_time.h"

namespace shunt::tidb {

// Converts `timestamp` to UTC. A timestamp without an offset is interpreted in the server's time
// zone. Throws PreconditionError if it is ambiguous or nonexistent in that zone, or is not in the
// past.
mysql::DateTime resolve_past_timestamp(mysql::ConnectionPool& pool,
                                       const mysql::DateTime& timestamp);

// Reads a server's data as of `utc_time`, through a TiDB snapshot or MariaDB system versioning.
class SnapshotReader {
 public:
  // `current_pool` must outlive this object. `setting_backup` stores the original value of
  // tidb_gc_max_wait_time, so that any later run can restore it.
  SnapshotReader(const mysql::ServerInfo& server_info, mysql::ConnectionPool& current_pool,
                 mysql::DateTime utc_time, std::unique_ptr<mysql::ProgressTable> setting_backup);

  // Returns the pool whose sessions read the snapshot.
  mysql::ConnectionPool& get_pool() { return snapshot_pool_; }

  // Returns the schema of the table `name` in the snapshot. Throws PreconditionError if its history
  // is unavailable.
  mysql::Table read_table_schema(const mysql::TableName& name);

  // These methods manage a session that blocks TiDB's GC, which does not advance past the snapshot
  // of an open session. renew_gc_block() must be called every few seconds. They are thread-safe.
  void block_gc();
  void renew_gc_block();
  void release_gc_block();
  std::string describe_snapshot();

 private:
  void check_safe_point();
  bool must_raise_gc_max_wait_time();

  const mysql::Flavor flavor_;
  mysql::ConnectionPool& current_pool_;
  const mysql::DateTime utc_time_;
  mysql::ConnectionPool snapshot_pool_;
  std::unique_ptr<mysql::ProgressTable> setting_backup_;
  std::mutex mutex_;
  std::optional<mysql::Connection> gc_blocking_connection_;
};

}  // namespace shunt::tidb
