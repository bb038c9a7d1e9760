#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "base/error.h"
#include "base/http_client.h"
#include "base/wait.h"

struct st_mysql;

namespace shunt::mysql {

// The address, credentials and default database of a MySQL-compatible server.
struct Endpoint {
  Url url;
  std::optional<TlsOptions> tls;
  std::string database;

  // Builds an endpoint from a mysql:// or mysqls:// URL. TLS is enabled if the scheme is mysqls,
  // `tls` has a CA file, or `tls` disables certificate verification. Throws PreconditionError if
  // the scheme is invalid or the URL has no user.
  static Endpoint from_url(Url url, const TlsOptions& tls);
};

constexpr unsigned kErrorDuplicateKey = 1062;
constexpr unsigned kErrorNoSuchTable = 1146;

// A server or client library error that is permanent: retrying the statement fails the same way.
class QueryError : public NonRetryableError {
 public:
  QueryError(unsigned error_code, const std::string& message)
      : NonRetryableError("{}", message), error_code_(error_code) {}
  unsigned get_error_code() const { return error_code_; }
  // Returns true if the error code reports failed authentication or a missing privilege.
  bool is_access_denied() const;

 private:
  unsigned error_code_;
};

// A conflict with a concurrent transaction, such as a deadlock or a lock wait timeout. The caller
// should roll back and retry.
class TransactionConflictError : public RetryableError {
  using RetryableError::RetryableError;
};

// The statement exceeded a time, size or memory limit. It may succeed with fewer rows.
class QueryLimitError : public RetryableError {
  using RetryableError::RetryableError;
};

// Throws the exception type that corresponds to `error_code`, a server or client library error:
// TransactionConflictError, QueryLimitError, RetryableError or QueryError.
[[noreturn]] void throw_mysql_error(unsigned error_code, const std::string& message);

// Calls `run_checks` and returns its result, converting QueryError to PreconditionError. Use it
// only before the first write, when an error leaves the data unchanged.
template <typename CheckFunction>
auto run_precondition_checks(CheckFunction run_checks) {
  try {
    return run_checks();
  } catch (const QueryError& error) {
    throw PreconditionError("{}", error.what());
  }
}

// The timeout for a statement that scans or rebuilds an entire table.
constexpr milliseconds kFullTableTimeout = std::chrono::days(7);

// The timeout and cancellation token of one statement.
struct QueryLimits {
  // The maximum time until the response starts. Exceeding it throws QueryLimitError.
  milliseconds timeout = std::chrono::minutes(10);
  std::stop_token stop_token;
};

using Value = std::optional<std::string>;
using Row = std::vector<Value>;

// The buffered result of one statement.
struct QueryResult {
  std::vector<std::string> column_names;
  std::vector<Row> rows;
  uint64_t affected_row_count = 0;
  unsigned warning_count = 0;

  // Returns the value of a field, or an empty string if it is NULL or does not exist.
  std::string get_string(size_t row_index = 0, size_t column = 0) const;
  std::string get_string(size_t row_index, std::string_view column) const;
  // Returns a field as an integer, or 0 if it is NULL, not an unsigned number or does not exist.
  uint64_t get_uint64(size_t row_index = 0, size_t column_index = 0) const;
};

// A client session on a MySQL-compatible server. Not thread-safe.
//
// Methods throw QueryError, CancelledError and RetryableError. After a RetryableError that is not a
// subclass, the connection is closed and the outcome of a pending COMMIT is unknown.
class Connection {
 public:
  using Fields = std::span<const std::optional<std::string_view>>;

  explicit Connection(Endpoint endpoint);

  // Executes `sql` and buffers all result rows.
  QueryResult execute(std::string_view sql, const QueryLimits& limits = {});
  // Executes `sql` and calls `on_row` for each result row, buffering only one row at a time.
  void stream_rows(std::string_view sql, const std::function<void(Fields)>& on_row,
                   const QueryLimits& limits = {});
  // Executes the LOAD DATA LOCAL statement `sql` and sends `file_content` as its input file. The
  // client never reads the local file system.
  QueryResult load_data(std::string_view sql, std::string_view file_content,
                        const QueryLimits& limits = {});
  // Returns true if the server permits LOAD DATA LOCAL and runs it within the open transaction.
  bool supports_load_data();
  bool is_tidb();
  // Prepares `sql` without executing it, so that the server validates its syntax and the account's
  // privileges.
  void validate_statement(std::string_view sql);

  const Endpoint& get_endpoint() const { return endpoint_; }
  bool is_open() const { return handle_ != nullptr; }
  bool is_in_transaction() const;

 private:
  // Executes `sql`, calls `on_row` for each result row and returns the column names.
  std::vector<std::string> execute_statement(std::string_view sql,
                                             const std::function<void(Fields)>& on_row,
                                             const QueryLimits& limits,
                                             std::string_view file_content = {});
  bool wait_for_response(const QueryLimits& limits);
  bool kill_statement();
  [[noreturn]] void throw_error(unsigned error_code, const std::string& message);

  Endpoint endpoint_;
  // A unique comment that prefixes every statement, so that kill_statement() can find it.
  std::string statement_tag_;
  // True if this connection only kills another connection's statement. Its own statements are never
  // killed, which prevents recursion.
  bool is_kill_connection_ = false;
  std::optional<bool> supports_load_data_;
  std::unique_ptr<st_mysql, void (*)(st_mysql*)> handle_;
};

}  // namespace shunt::mysql
