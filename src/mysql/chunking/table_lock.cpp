#include "mysql/chunking/table_lock.h"

#include <format>

#include "mysql/client/named_lock.h"

namespace shunt::mysql {

void TableLock::acquire() {
  std::lock_guard lock(mutex_);
  acquire_on_new_session(2);
  is_acquired_ = true;
}

void TableLock::renew() {
  std::lock_guard lock(mutex_);
  if (!is_acquired_) return;
  if (session_ && session_->is_open()) {
    session_->execute("DO 0", {std::chrono::seconds(3)});
  } else {
    acquire_on_new_session(0);
  }
}

void TableLock::release() {
  std::lock_guard lock(mutex_);
  is_acquired_ = false;
  session_.reset();
}

void TableLock::acquire_on_new_session(int timeout_seconds) {
  session_.reset();
  const std::string lock_name =
      quote_literal("shunt:" + compute_fingerprint(pool_, table_.to_sql()));
  Connection session = pool_.open_connection();
  if (!try_acquire_named_lock(session, lock_name, std::chrono::seconds(timeout_seconds))) {
    throw PreconditionError(
        "another shunt job holds the lock on {}; wait for it to finish. If that job has hung or "
        "lost its connection, the server releases the lock within 30 seconds",
        table_.to_string());
  }
  session_.emplace(std::move(session));
}

}  // namespace shunt::mysql
