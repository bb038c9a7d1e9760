#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/http_client.h"
#include "clickhouse/client/dialect.h"

namespace shunt::clickhouse {

// Thrown if the server returns a ClickHouse exception that a retry may resolve. get_code() returns
// the ClickHouse error code.
class ServerError : public RetryableError {
 public:
  static constexpr int kDirectoryAlreadyExists = 84;
  static constexpr int kSessionNotFound = 372;
  static constexpr int kSessionIsLocked = 373;
  static constexpr int kThrowIfTriggered = 395;

  ServerError(int code, const std::string& message) : RetryableError("{}", message), code_(code) {}
  int get_code() const { return code_; }

 private:
  int code_;
};

// Throws the exception that corresponds to `reply`, an HTTP error reply from `server_name` to a
// statement of `step`:
//  - PreconditionError if authentication fails, access is denied, or the peer is not ClickHouse;
//  - NonRetryableError if the statement is invalid, for example because of a syntax error;
//  - ServerError for every other ClickHouse error code;
//  - RetryableError for HTTP status 5xx without a ClickHouse error code.
[[noreturn]] void throw_reply_error(const HttpResponse& reply, const std::string& server_name,
                                    const std::string& step);

// Reads one row of a TabSeparated result. Each read consumes the next column. The Row does not own
// `line`.
class Row {
 public:
  explicit Row(std::string_view line) : remaining_text_(line) {}
  std::string read_string();
  uint64_t read_uint64();

 private:
  std::string_view remaining_text_;
};

struct QueryOptions {
  // `step` and `owner` form the query id, "shunt-<step>-<owner>-<random>".
  std::string step = "look";
  std::string owner;
  QueryKind query_kind = QueryKind::kRead;
  std::string url_parameters;  // These URL-encoded parameters are appended to the request URL.
  std::stop_token stop_token;
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
};

// An HTTP client for one ClickHouse server. Thread-safe. Queries throw RetryableError if no reply
// arrives; throw_reply_error() lists the exceptions for error replies.
class Server {
 public:
  // Connects to the server and reads its version and settings.
  Server(Url url, TlsOptions tls_options);

  // Executes `sql` and calls `row_callback` for each result row.
  void query_rows(const std::string& sql, const std::function<void(Row)>& row_callback,
                  const QueryOptions& query_options = {}) const;
  // Returns the first column of every result row.
  std::vector<std::string> query_column(const std::string& sql,
                                        const QueryOptions& query_options = {}) const;
  // Returns the value of a single-row result, or "" if the result is empty.
  std::string query_string(const std::string& sql, const QueryOptions& query_options = {}) const;
  // Returns the value of a single-row result, or 0 if the result is empty.
  uint64_t query_uint64(const std::string& sql, const QueryOptions& query_options = {}) const;
  void execute_sql(const std::string& sql, const QueryOptions& query_options) const {
    query_rows(sql, {}, query_options);
  }

  // Kills the queries whose QueryOptions::owner is `owner` and waits until they have terminated.
  // Throws RetryableError on timeout.
  void kill_queries(const std::string& owner) const;

  const Dialect& get_dialect() const { return dialect_; }
  const Url& get_url() const { return http_client_.get_url(); }
  std::string get_name() const { return get_url().get_address(); }

 private:
  HttpClient http_client_;
  Dialect dialect_;
};

}  // namespace shunt::clickhouse
