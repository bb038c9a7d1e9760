#include "mysql/client/connection_pool.h"

#include <format>

namespace shunt::mysql {
namespace {

constexpr std::chrono::seconds kSessionIdleTimeout(30);

}  // namespace

ConnectionPool::PooledConnection::~PooledConnection() {
  try {
    if (connection_.is_in_transaction()) connection_.execute("ROLLBACK");
  } catch (const Error&) {
    return;  // Destroying `connection_` closes the session, which also rolls back.
  }
  std::lock_guard lock(pool_.mutex_);
  if (connection_.is_open()) {
    pool_.idle_connections_.push_back({std::move(connection_), Clock::now()});
  } else {
    // If the server has restarted, every idle connection is broken and would cost one retry.
    pool_.idle_connections_.clear();
  }
}

ConnectionPool::PooledConnection ConnectionPool::acquire_connection() {
  std::unique_lock lock(mutex_);
  std::erase_if(idle_connections_, [](auto& idle_connection) {
    return Clock::now() - idle_connection.idle_start_time > kSessionIdleTimeout / 2;
  });
  if (idle_connections_.empty()) {
    lock.unlock();
    return {*this, open_connection()};
  }
  Connection connection = std::move(idle_connections_.back().connection);
  idle_connections_.pop_back();
  return {*this, std::move(connection)};
}

Connection ConnectionPool::open_connection() const {
  Connection connection(endpoint_);
  // These settings override global defaults that could omit result rows or leave a transaction
  // open.
  connection.execute(std::format(
      "SET SESSION autocommit = 1, wait_timeout = {}, innodb_lock_wait_timeout = 2,"
      " lock_wait_timeout = 2, sql_select_limit = 18446744073709551615, sql_auto_is_null = 0",
      kSessionIdleTimeout.count()));
  for (const std::string& setting : session_settings_) connection.execute("SET SESSION " + setting);
  return connection;
}

}  // namespace shunt::mysql
