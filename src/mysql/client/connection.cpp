#include "mysql/client/connection.h"

#include <mysql.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <charconv>
#include <format>

#include "base/strings.h"
#include "base/units.h"

namespace shunt::mysql {
namespace {

constexpr unsigned kConnectTimeoutSeconds = 10;
constexpr unsigned kIoTimeoutSeconds = 60;

// Enables TCP keepalive on `socket`. A valid statement can run for a long time without sending
// data, so only keepalive probes can detect that the server is unreachable.
void enable_tcp_keepalive(int socket) {
  const int enable_flag = 1;
  const int keepalive_value = 5;
  setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &enable_flag, sizeof enable_flag);
  for (int option : {TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT}) {
    setsockopt(socket, IPPROTO_TCP, option, &keepalive_value, sizeof keepalive_value);
  }
}

// The input of LOAD DATA LOCAL. The server receives `remaining_data` regardless of the file name
// that it requests.
struct LocalInfileUpload {
  std::string_view remaining_data;
  std::function<void()> on_complete;
};

void set_local_infile_handler(MYSQL* mysql_handle, LocalInfileUpload* upload) {
  mysql_set_local_infile_handler(
      mysql_handle,
      [](void** handle, const char* /*name*/, void* user_data) {
        *handle = user_data;
        return user_data == nullptr ? 1 : 0;
      },
      [](void* handle, char* buffer, unsigned buffer_size) {
        std::string_view& remaining_data = static_cast<LocalInfileUpload*>(handle)->remaining_data;
        const size_t copied_bytes = remaining_data.copy(buffer, buffer_size);
        remaining_data.remove_prefix(copied_bytes);
        return static_cast<int>(copied_bytes);
      },
      [](void* handle) {
        if (handle != nullptr) static_cast<LocalInfileUpload*>(handle)->on_complete();
      },
      [](void* /*handle*/, char* message, unsigned buffer_size) {
        std::snprintf(message, buffer_size,
                      "the server requested a local file outside LOAD DATA LOCAL");
        return 2000;
      },
      upload);
}

}  // namespace

Endpoint Endpoint::from_url(Url url, const TlsOptions& tls) {
  if (url.scheme != "mysql" && url.scheme != "mysqls") {
    throw PreconditionError("unsupported URL scheme '{}'; use mysql://, or mysqls:// for TLS",
                            url.scheme);
  }
  if (url.user.empty())
    throw PreconditionError("the MySQL URL has no user name; use mysql://user@host:port/db");
  if (url.port == 0) url.port = 3306;
  Endpoint endpoint{url, std::nullopt, url.path.substr(url.path.empty() ? 0 : 1)};
  if (url.scheme == "mysqls" || !tls.ca_file.empty() || !tls.verify_certificate) endpoint.tls = tls;
  return endpoint;
}

std::string QueryResult::get_string(size_t row_index, size_t column) const {
  return row_index < rows.size() && column < rows[row_index].size()
             ? rows[row_index][column].value_or("")
             : "";
}

std::string QueryResult::get_string(size_t row_index, std::string_view column) const {
  return get_string(row_index, std::ranges::find(column_names, column) - column_names.begin());
}

uint64_t QueryResult::get_uint64(size_t row_index, size_t column_index) const {
  const std::string digits = get_string(row_index, column_index);
  uint64_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

Connection::Connection(Endpoint endpoint)
    : endpoint_(std::move(endpoint)),
      statement_tag_(std::format("/* shunt {} */ ", generate_random_token())),
      handle_(mysql_init(nullptr), mysql_close) {
  auto set_option = [&](mysql_option option, auto value) {
    mysql_options(handle_.get(), option, &value);
  };
  set_option(MYSQL_OPT_PROTOCOL, unsigned{MYSQL_PROTOCOL_TCP});
  set_option(MYSQL_OPT_LOCAL_INFILE, 1U);
  set_local_infile_handler(handle_.get(), nullptr);
  set_option(MYSQL_OPT_CONNECT_TIMEOUT, kConnectTimeoutSeconds);
  set_option(MYSQL_OPT_READ_TIMEOUT, kIoTimeoutSeconds);
  set_option(MYSQL_OPT_WRITE_TIMEOUT, kIoTimeoutSeconds);
  mysql_options(handle_.get(), MYSQL_SET_CHARSET_NAME, "utf8mb4");
  if (const auto& tls = endpoint_.tls) {
    set_option(MYSQL_OPT_SSL_ENFORCE, my_bool{1});
    set_option(MYSQL_OPT_SSL_VERIFY_SERVER_CERT, static_cast<my_bool>(tls->verify_certificate));
    if (!tls->ca_file.empty()) mysql_options(handle_.get(), MYSQL_OPT_SSL_CA, tls->ca_file.c_str());
  }
  const Url& url = endpoint_.url;
  if (mysql_real_connect(handle_.get(), url.host.c_str(), url.user.c_str(),
                         url.password.value_or("").c_str(),
                         endpoint_.database.empty() ? nullptr : endpoint_.database.c_str(),
                         url.port, nullptr, 0) == nullptr) {
    throw_error(mysql_errno(handle_.get()), mysql_error(handle_.get()));
  }
  if (endpoint_.tls && mysql_get_ssl_cipher(handle_.get()) == nullptr) {
    throw QueryError(0, url.get_address() +
                            " does not support TLS; enable TLS on the server, or connect with "
                            "mysql:// and no TLS options");
  }
  enable_tcp_keepalive(mysql_get_socket(handle_.get()));
}

QueryResult Connection::execute(std::string_view sql, const QueryLimits& limits) {
  QueryResult result;
  result.column_names = execute_statement(
      sql, [&](Fields fields) { result.rows.emplace_back(fields.begin(), fields.end()); }, limits);
  result.affected_row_count = mysql_affected_rows(handle_.get());
  result.warning_count = mysql_warning_count(handle_.get());
  return result;
}

void Connection::stream_rows(std::string_view sql, const std::function<void(Fields)>& on_row,
                             const QueryLimits& limits) {
  execute_statement(sql, on_row, limits);
}

QueryResult Connection::load_data(std::string_view sql, std::string_view file_content,
                                  const QueryLimits& limits) {
  execute_statement(sql, [](Fields) {}, limits, file_content);
  return {.affected_row_count = mysql_affected_rows(handle_.get()),
          .warning_count = mysql_warning_count(handle_.get())};
}

bool Connection::supports_load_data() {
  if (!supports_load_data_)
    supports_load_data_ = !is_tidb() && execute("SELECT @@local_infile").get_uint64() == 1;
  return *supports_load_data_;
}

// TiDB's version string is configurable, so this calls a TiDB-only function instead of parsing it.
bool Connection::is_tidb() {
  try {
    execute("SELECT tidb_version()");
    return true;
  } catch (const QueryError&) {
    return false;
  }
}

std::vector<std::string> Connection::execute_statement(std::string_view sql,
                                                       const std::function<void(Fields)>& on_row,
                                                       const QueryLimits& limits,
                                                       std::string_view file_content) {
  if (!handle_) throw RetryableError("{}: the connection is lost", endpoint_.url.get_address());
  MYSQL* mysql_handle = handle_.get();
  auto check_success = [&](bool is_successful) {
    if (!is_successful) throw_error(mysql_errno(mysql_handle), mysql_error(mysql_handle));
  };
  const std::string tagged_sql = statement_tag_ + std::string(sql);
  check_success(mysql_send_query(mysql_handle, tagged_sql.data(), tagged_sql.size()) == 0);
  bool has_response = wait_for_response(limits);
  bool is_result_read = false;
  if (has_response) {
    LocalInfileUpload upload{file_content, [&] { has_response = wait_for_response(limits); }};
    set_local_infile_handler(mysql_handle, file_content.empty() ? nullptr : &upload);
    is_result_read = mysql_read_query_result(mysql_handle) == 0;
    set_local_infile_handler(mysql_handle, nullptr);
  }
  if (!has_response) {
    handle_.reset();
    if (limits.stop_token.stop_requested()) throw CancelledError();
    throw QueryLimitError("{}: the statement timed out after {}", endpoint_.url.get_address(),
                          format_duration(limits.timeout));
  }
  check_success(is_result_read);
  if (mysql_field_count(mysql_handle) == 0) return {};

  std::unique_ptr<MYSQL_RES, decltype(&mysql_free_result)> result_set(
      mysql_use_result(mysql_handle), mysql_free_result);
  check_success(result_set != nullptr);
  std::vector<std::string> column_names;
  while (const MYSQL_FIELD* field = mysql_fetch_field(result_set.get()))
    column_names.emplace_back(field->name);
  std::vector<std::optional<std::string_view>> fields(column_names.size());
  while (MYSQL_ROW row = mysql_fetch_row(result_set.get())) {
    const unsigned long* lengths = mysql_fetch_lengths(result_set.get());
    for (size_t i = 0; i < fields.size(); ++i) {
      fields[i] = row[i] ? std::optional(std::string_view(row[i], lengths[i])) : std::nullopt;
    }
    if (limits.stop_token.stop_requested()) {
      // Without the shutdown, mysql_free_result() would read all remaining rows.
      shutdown(mysql_get_socket(mysql_handle), SHUT_RDWR);
      result_set.reset();
      handle_.reset();
      throw CancelledError();
    }
    on_row(fields);
  }
  result_set.reset();
  check_success(mysql_errno(mysql_handle) == 0);
  return column_names;
}

// Waits until the response is readable. On timeout or cancellation, kills the statement and returns
// false; the statement has then terminated unless the server is unreachable.
bool Connection::wait_for_response(const QueryLimits& limits) {
  if (is_kill_connection_) return true;
  auto poll_for_response = [&] {
    pollfd poll_descriptor{mysql_get_socket(handle_.get()), POLLIN};
    return poll(&poll_descriptor, 1, 20) > 0;
  };
  const auto deadline = Clock::now() + limits.timeout;
  do {
    if (poll_for_response()) return true;
  } while (Clock::now() < deadline && !limits.stop_token.stop_requested());

  bool is_killed = false;
  wait_until(
      [&] {
        is_killed = is_killed || kill_statement();
        return poll_for_response();
      },
      std::chrono::seconds(kConnectTimeoutSeconds));
  return !is_killed && poll_for_response();
}

// Kills the running statement from a second connection and returns true if it was found. Behind a
// load balancer, a connection ID may identify another client's session, so the statement is looked
// up by `statement_tag_`.
bool Connection::kill_statement() {
  try {
    Connection kill_connection(endpoint_);
    kill_connection.is_kill_connection_ = true;
    const std::string lookup_sql = std::format(
        "SELECT ID FROM information_schema.PROCESSLIST WHERE INFO LIKE '{}%'", statement_tag_);
    const uint64_t connection_id = kill_connection.execute(lookup_sql).get_uint64();
    const bool is_tidb_server =
        std::string_view(mysql_get_server_info(handle_.get())).contains("TiDB");
    if (connection_id != 0)
      kill_connection.execute(
          std::format("KILL {}QUERY {}", is_tidb_server ? "TIDB " : "", connection_id));
    return connection_id != 0;
  } catch (const Error&) {
    // The caller closes the connection, which also terminates the statement, with a delay.
    return false;
  }
}

void Connection::validate_statement(std::string_view sql) {
  std::unique_ptr<MYSQL_STMT, decltype(&mysql_stmt_close)> statement(mysql_stmt_init(handle_.get()),
                                                                     mysql_stmt_close);
  if (mysql_stmt_prepare(statement.get(), sql.data(), sql.size()) == 0) return;
  const unsigned error_code = mysql_stmt_errno(statement.get());
  const std::string message = mysql_stmt_error(statement.get());
  statement.reset();
  throw_error(error_code, message);
}

bool Connection::is_in_transaction() const {
  return handle_ && (handle_->server_status & SERVER_STATUS_IN_TRANS) != 0;
}

void Connection::throw_error(unsigned error_code, const std::string& message) {
  try {
    throw_mysql_error(error_code, std::format("{}: {} (error {})", endpoint_.url.get_address(),
                                              message, error_code));
  } catch (const RetryableError& error) {
    if (typeid(error) == typeid(RetryableError)) handle_.reset();
    throw;
  }
}

}  // namespace shunt::mysql
