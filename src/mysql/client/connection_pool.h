#pragma once

#include <mutex>

#include "mysql/client/connection.h"

namespace shunt::mysql {

// A pool of connections that share an endpoint and session settings. Thread-safe.
//
// Every session has a wait_timeout of 30 seconds, so the server releases the locks and transactions
// of a shunt process that hangs or loses its network connection.
class ConnectionPool {
 public:
  // An RAII handle to a connection. Its destructor rolls back any open transaction and returns the
  // connection to the pool.
  class PooledConnection {
   public:
    PooledConnection(ConnectionPool& pool, Connection connection)
        : pool_(pool), connection_(std::move(connection)) {}
    PooledConnection(const PooledConnection&) = delete;
    ~PooledConnection();
    Connection& operator*() { return connection_; }
    Connection* operator->() { return &connection_; }

   private:
    ConnectionPool& pool_;
    Connection connection_;
  };

  // Each element of `session_settings` is a SET SESSION assignment, such as "time_zone = '+00:00'".
  explicit ConnectionPool(Endpoint endpoint, std::vector<std::string> session_settings = {})
      : endpoint_(std::move(endpoint)), session_settings_(std::move(session_settings)) {}

  PooledConnection acquire_connection();
  QueryResult execute(std::string_view sql, const QueryLimits& limits = {}) {
    return acquire_connection()->execute(sql, limits);
  }
  // Opens a connection with the pool's session settings. The caller owns it; it is not pooled.
  Connection open_connection() const;

  const Endpoint& get_endpoint() const { return endpoint_; }

 private:
  struct IdleConnection {
    Connection connection;
    Clock::time_point idle_start_time;
  };

  const Endpoint endpoint_;
  const std::vector<std::string> session_settings_;
  std::mutex mutex_;
  std::vector<IdleConnection> idle_connections_;
};

}  // namespace shunt::mysql
