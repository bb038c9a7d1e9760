#pragma once

#include <list>
#include <optional>
#include <thread>

#include "clickhouse/client/table.h"

namespace shunt::clickhouse {

// An advisory lock that excludes other shunt processes from a table. The holder runs a sleeping
// query on every node, so the lock is released when the holder exits and is visible in
// system.processes.
//
// The lock only elects the active process. FencingSessions rejects the statements of a former
// holder.
class TableLock {
 public:
  // Throws PreconditionError if another process holds the lock.
  explicit TableLock(const Table& table);
  ~TableLock();

  // Throws PreconditionError if another process is running a lock query for the table.
  void check_exclusive() const;

 private:
  std::optional<std::string> find_other_holder() const;
  void run_lock_query(const Node& node, const std::stop_token& stop_token) const;

  const Table& table_;
  std::string owner_id_;
  std::list<std::jthread> lock_threads_;
};

}  // namespace shunt::clickhouse
