#pragma once

#include <chrono>
#include <format>
#include <string_view>

namespace shunt::mysql {

// Acquires a user-level lock on `session`, waiting for at most `timeout`. `name_sql` is an SQL
// expression for the lock's name. Returns false on timeout. The server releases the lock when the
// session ends. `execute_options` are passed to Session::execute().
template <typename Session>
bool try_acquire_named_lock(Session& session, std::string_view name_sql,
                            std::chrono::milliseconds timeout, const auto&... execute_options) {
  // LIMIT overrides the session's sql_select_limit.
  const auto sql =
      std::format("SELECT GET_LOCK({}, {}) LIMIT 1", name_sql, timeout / std::chrono::seconds(1));
  return session.execute(sql, execute_options...).get_uint64() == 1;
}

}  // namespace shunt::mysql
