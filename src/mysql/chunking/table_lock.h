#pragma once

#include "mysql/schema/schema.h"

namespace shunt::mysql {

// Excludes other shunt jobs, on any host, from a table. It is a user-level lock (GET_LOCK), so it
// blocks no application client and the server releases it when its session ends. Thread-safe.
class TableLock {
 public:
  TableLock(ConnectionPool& pool, TableName table) : pool_(pool), table_(std::move(table)) {}

  // Acquires the lock. Throws PreconditionError if another job holds it.
  void acquire();
  // Keeps the lock's session alive; call it every few seconds. If the session was closed,
  // reacquires the lock or throws.
  void renew();
  void release();

 private:
  void acquire_on_new_session(int timeout_seconds);

  ConnectionPool& pool_;
  const TableName table_;
  std::mutex mutex_;
  bool is_acquired_ = false;
  std::optional<Connection> session_;
};

}  // namespace shunt::mysql
