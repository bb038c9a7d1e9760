#include "job/journal/sqlite_connection.h"

#include <sqlite3.h>

#include <cstring>

#include "base/error.h"

namespace shunt::job {

int64_t SqliteConnection::Row::read_integer() {
  return sqlite3_column_int64(statement_, column_index_++);
}

std::string SqliteConnection::Row::read_text() {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column_index_));
  return {data, data + sqlite3_column_bytes(statement_, column_index_++)};
}

SqliteConnection::SqliteConnection(std::string path)
    : path_(std::move(path)), connection_(nullptr, sqlite3_close) {
  sqlite3* connection = nullptr;
  int result_code = sqlite3_open(path_.c_str(), &connection);
  connection_.reset(connection);
  if (result_code == SQLITE_CANTOPEN) {
    throw PreconditionError("cannot open the journal {}: {}", path_,
                            std::strerror(sqlite3_system_errno(connection)));
  }
  check_result(result_code);
  sqlite3_busy_timeout(connection, 30'000);
}

void SqliteConnection::execute_sql(std::string_view sql, std::initializer_list<Value> parameters,
                                   const std::function<void(Row)>& on_row) {
  std::lock_guard lock(mutex_);
  sqlite3_stmt* statement = nullptr;
  check_result(sqlite3_prepare_v2(connection_.get(), sql.data(), static_cast<int>(sql.size()),
                                  &statement, nullptr));
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_guard(statement,
                                                                        sqlite3_finalize);
  int parameter_index = 0;
  for (const Value& value : parameters) {
    const auto* text = std::get_if<std::string_view>(&value);
    check_result(text != nullptr
                     ? sqlite3_bind_text64(statement, ++parameter_index, text->data(), text->size(),
                                           SQLITE_STATIC, SQLITE_UTF8)
                     : sqlite3_bind_int64(statement, ++parameter_index, std::get<int64_t>(value)));
  }
  int result_code = 0;
  while ((result_code = sqlite3_step(statement)) == SQLITE_ROW) {
    if (on_row) on_row(Row(statement));
  }
  check_result(result_code);
}

int64_t SqliteConnection::query_integer(std::string_view sql,
                                        std::initializer_list<Value> parameters) {
  int64_t result = 0;
  execute_sql(sql, parameters, [&](Row row) { result = row.read_integer(); });
  return result;
}

void SqliteConnection::run_transaction(const std::function<void()>& action) {
  std::lock_guard lock(mutex_);
  execute_sql("BEGIN IMMEDIATE");
  try {
    action();
    execute_sql("COMMIT");
  } catch (...) {
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void SqliteConnection::check_result(int result_code) const {
  if (result_code == SQLITE_OK || result_code == SQLITE_DONE) return;
  if (result_code == SQLITE_NOTADB)
    throw PreconditionError("{} is not a journal: the file is not an SQLite database", path_);
  throw NonRetryableError("journal {}: {}", path_, sqlite3_errmsg(connection_.get()));
}

}  // namespace shunt::job
