#include "clickhouse/swap/fencing_sessions.h"

#include <atomic>
#include <format>

#include "base/wait.h"
#include "clickhouse/client/storage.h"

namespace shunt::clickhouse {

QueryOptions FencingSessions::make_query_options(std::string step_name) const {
  return {std::move(step_name), token_, QueryKind::kWrite,
          std::format("session_id=shunt-{}&session_timeout=600&session_check=1", token_)};
}

bool FencingSessions::reopen_sessions(const TableLock& table_lock) {
  table_lock.check_exclusive();
  const std::string previous_token = std::exchange(token_, generate_random_token());
  const bool was_registered = std::exchange(is_registered_, false);
  std::atomic<size_t> previous_marker_count = 0;
  run_on_nodes(table_.get_nodes(), [&](const Node& node) {
    QueryOptions open_options = make_query_options("open");
    open_options.url_parameters = replace_all(open_options.url_parameters, "&session_check=1", "");
    node.execute_sql("CREATE DATABASE IF NOT EXISTS " + quote_identifier(table_.staging_database),
                     open_options);
    TableName marker_view{table_.staging_database, "session_" + token_};
    execute_sql(node, "open",
                std::format("CREATE VIEW {} AS SELECT 1 AS one", marker_view.to_sql()));
  });
  run_on_nodes(table_.get_nodes(), [&](const Node& node) {
    for (const std::string& view_name :
         node.query_column(std::format("SELECT name FROM system.tables WHERE database = {} AND {}",
                                       quote_literal(table_.staging_database), kMarkerCondition))) {
      const std::string token = view_name.substr(view_name.find('_') + 1);
      if (token == token_) continue;
      if (token == previous_token) ++previous_marker_count;
      close_session(node, token);
      execute_sql(node, "open", build_drop_table_sql(node, {table_.staging_database, view_name}));
    }
  });
  is_registered_ = true;
  return was_registered && previous_marker_count == table_.get_nodes().size();
}

bool FencingSessions::are_sessions_open() const {
  if (token_.empty()) return false;
  try {
    run_on_nodes(table_.get_nodes(),
                 [&](const Node& node) { execute_sql(node, "ping", "SELECT 1"); });
    return true;
  } catch (const ServerError&) {
    return false;
  }
}

void FencingSessions::close_session(const Node& node, const std::string& token) const {
  for (int attempt = 0; attempt < 10; ++attempt) {
    node.kill_queries(token);
    try {
      node.execute_sql("SELECT 1", {.step = "fence",
                                    .url_parameters = std::format(
                                        "session_id=shunt-{}&session_check=1&{}", token,
                                        node.get_dialect().get_close_session_parameters())});
    } catch (const ServerError& error) {
      if (error.get_code() == ServerError::kSessionNotFound) return;
      if (error.get_code() != ServerError::kSessionIsLocked) throw;
    }
    // Old servers close a session only when it times out, and every request resets that timeout.
    if (attempt > 0) sleep_for(milliseconds(2200));
  }
  throw RetryableError("stale session shunt-{} is still open on {} after 10 attempts to close it",
                       token, node.get_name());
}

}  // namespace shunt::clickhouse
