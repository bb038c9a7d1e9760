#pragma once

#include "clickhouse/swap/table_lock.h"

namespace shunt::clickhouse {

// Fences stale statements. Every statement of a swap runs in an HTTP session that must already
// exist on the server, so closing the session rejects all in-flight statements, whether they come
// from a crashed process, a stalled process or a request whose response was lost. Each session is
// registered as a marker view in the staging database.
//
// At most one statement per node may run at a time.
class FencingSessions {
 public:
  explicit FencingSessions(const Table& table) : table_(table) {}

  // Opens a session on every node and closes all earlier sessions of any process, so that their
  // statements can have no further effect. Returns true only if every node still had this object's
  // previous session, which means that no other process has used the table since.
  bool reopen_sessions(const TableLock& table_lock);
  // Returns false if a server restarted, or if the sessions expired or another process closed them.
  bool are_sessions_open() const;

  QueryOptions make_query_options(std::string step_name) const;
  void execute_sql(const Node& node, std::string step_name, const std::string& sql) const {
    node.execute_sql(sql, make_query_options(std::move(step_name)));
  }

  // An SQL condition on system.tables that matches the marker views.
  static constexpr std::string_view kMarkerCondition = "name LIKE 'session%'";

 private:
  void close_session(const Node& node, const std::string& token) const;

  const Table& table_;
  std::string token_;
  bool is_registered_ = false;  // True if every node has the marker view of `token_`.
};

}  // namespace shunt::clickhouse
