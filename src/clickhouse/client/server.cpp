#include "clickhouse/client/server.h"

#include <charconv>
#include <format>

#include "base/units.h"
#include "base/wait.h"

namespace shunt::clickhouse {

void throw_reply_error(const HttpResponse& reply, const std::string& server_name,
                       const std::string& step) {
  constexpr std::string_view kCodePrefix = "Code: ";
  size_t code_index = reply.body.find(kCodePrefix);
  if (code_index == std::string::npos) {
    if (reply.status_code >= 500)
      throw RetryableError("server {} returned HTTP status {}", server_name, reply.status_code);
    throw PreconditionError(
        "{} is not ClickHouse's HTTP port; check the URL. It returned HTTP status {}: {}",
        server_name, reply.status_code, trim_whitespace(reply.body.substr(0, 200)));
  }
  int error_code = 0;
  const std::string_view code_text =
      std::string_view(reply.body).substr(code_index + kCodePrefix.size());
  std::from_chars(code_text.begin(), code_text.end(), error_code);
  std::string error_message =
      replace_all(trim_whitespace(reply.body.substr(code_index, 700)), "\n", " ");
  switch (error_code) {
    case 192:  // UNKNOWN_USER
    case 193:  // WRONG_PASSWORD
    case 194:  // REQUIRED_PASSWORD
    case 516:  // AUTHENTICATION_FAILED
      throw PreconditionError(
          "authentication failed: server {} rejected the user name or password; specify them in "
          "the URL, in SHUNT_PASSWORD or with --password-file",
          server_name);
    case 164:  // READONLY
    case 452:  // SETTING_CONSTRAINT_VIOLATION
    case 497:  // ACCESS_DENIED
      throw PreconditionError(
          "server {} denied this user the statement of step '{}'; check the user's grants and "
          "settings profile: {}",
          server_name, step, error_message);
    // The statement itself is invalid for this server, so a retry would fail in the same way.
    case 42:   // NUMBER_OF_ARGUMENTS_DOESNT_MATCH
    case 43:   // ILLEGAL_TYPE_OF_ARGUMENT
    case 44:   // ILLEGAL_COLUMN
    case 46:   // UNKNOWN_FUNCTION
    case 48:   // NOT_IMPLEMENTED
    case 50:   // UNKNOWN_TYPE
    case 56:   // UNKNOWN_STORAGE
    case 62:   // SYNTAX_ERROR
    case 63:   // UNKNOWN_AGGREGATE_FUNCTION
    case 73:   // UNKNOWN_FORMAT
    case 115:  // UNKNOWN_SETTING
    case 167:  // TOO_DEEP_AST
    case 168:  // TOO_BIG_AST
    case 306:  // TOO_DEEP_RECURSION
    case 344:  // SUPPORT_IS_DISABLED
    case 446:  // FUNCTION_NOT_ALLOWED
      throw NonRetryableError("server {} rejected the statement of step '{}': {}", server_name,
                              step, error_message);
    default:
      throw ServerError(error_code,
                        std::format("the statement of step '{}' failed on server {}: {}", step,
                                    server_name, error_message));
  }
}

std::string Row::read_string() {
  std::string_view field = remaining_text_.substr(0, remaining_text_.find('\t'));
  remaining_text_.remove_prefix(std::min(field.size() + 1, remaining_text_.size()));
  return unescape_string(field);
}

uint64_t Row::read_uint64() {
  std::string field = read_string();
  uint64_t value = 0;
  auto [parse_end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
  if (error != std::errc() || *parse_end != '\0') {
    throw RetryableError("expected an unsigned integer in the query result, got '{}'", field);
  }
  return value;
}

Server::Server(Url url, TlsOptions tls_options)
    : http_client_(std::move(url), std::move(tls_options)) {
  std::string version;
  Settings default_settings;
  std::set<std::string> table_settings;
  query_rows(
      std::format("SELECT 'version' AS kind, version() AS name, '' AS value"
                  " UNION ALL SELECT 'query', name, value FROM system.settings WHERE name IN {0}"
                  " UNION ALL SELECT 'table', name, value FROM system.merge_tree_settings"
                  " WHERE name IN {0}",
                  Dialect::build_setting_name_list()),
      [&](Row row) {
        std::string row_kind = row.read_string();
        std::string row_name = row.read_string();
        if (row_kind == "version") version = row_name;
        if (row_kind == "query") default_settings[row_name] = row.read_string();
        if (row_kind == "table") table_settings.insert(row_name);
      },
      {.timeout = std::chrono::seconds(30)});
  if (version.empty()) {
    throw PreconditionError(
        "{} is not ClickHouse's HTTP port: the reply contains no server version; check the URL",
        get_name());
  }
  dialect_ = Dialect(version, default_settings, table_settings);
}

void Server::query_rows(const std::string& sql, const std::function<void(Row)>& row_callback,
                        const QueryOptions& query_options) const {
  // With wait_end_of_query, the server sends the HTTP status after the query ends, so status 200
  // proves success. The server spills output beyond buffer_size to a file and silently loses it if
  // the disk is full, so buffer_size is set high enough to prevent spilling.
  constexpr uint64_t kUnlimitedBufferSize = uint64_t{1} << 40;
  std::string request_target = std::format(
      "/?query_id=shunt-{}-{}-{}&wait_end_of_query=1&buffer_size={}&default_format=TabSeparated&{}",
      query_options.step, query_options.owner, generate_random_token(), kUnlimitedBufferSize,
      query_options.url_parameters);
  for (const auto& [name, value] : dialect_.get_query_settings(query_options.query_kind)) {
    if (!query_options.url_parameters.contains(name + "="))
      request_target += std::format("&{}={}", name, value);
  }
  HttpResponse reply =
      http_client_.send_request({.target = replace_all(request_target, "&&", "&"),
                                 .body = sql,
                                 .timeout = query_options.timeout,
                                 .stop_token = query_options.stop_token,
                                 .is_idempotent = query_options.query_kind == QueryKind::kRead});
  if (reply.status_code != 200) throw_reply_error(reply, get_name(), query_options.step);
  if (!row_callback) return;
  for (std::string_view remaining_body = reply.body; !remaining_body.empty();) {
    size_t line_end = std::min(remaining_body.find('\n'), remaining_body.size() - 1);
    row_callback(Row(remaining_body.substr(0, line_end)));
    remaining_body.remove_prefix(line_end + 1);
  }
}

std::vector<std::string> Server::query_column(const std::string& sql,
                                              const QueryOptions& query_options) const {
  std::vector<std::string> values;
  query_rows(sql, [&](Row row) { values.push_back(row.read_string()); }, query_options);
  return values;
}

std::string Server::query_string(const std::string& sql, const QueryOptions& query_options) const {
  auto values = query_column(sql, query_options);
  return values.empty() ? "" : values.front();
}

uint64_t Server::query_uint64(const std::string& sql, const QueryOptions& query_options) const {
  uint64_t value = 0;
  query_rows(sql, [&](Row row) { value = row.read_uint64(); }, query_options);
  return value;
}

void Server::kill_queries(const std::string& owner) const {
  std::string owner_condition = std::format(
      "query_id LIKE 'shunt-%' AND position(query_id, {}) > 0", quote_literal("-" + owner + "-"));
  auto kill_remaining_queries = [&] {
    if (query_uint64("SELECT count() FROM system.processes WHERE " + owner_condition) == 0)
      return true;
    execute_sql("KILL QUERY WHERE " + owner_condition + " ASYNC", {.step = "kill"});
    return false;
  };
  constexpr std::chrono::minutes kKillTimeout(3);
  if (!wait_until(kill_remaining_queries, kKillTimeout)) {
    throw RetryableError(
        "timed out after {} waiting for the killed queries of {} to terminate on server {}",
        format_duration(kKillTimeout), owner, get_name());
  }
}

}  // namespace shunt::clickhouse
