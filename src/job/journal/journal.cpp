#include <filesystem>
#include <format>

#include "base/strings.h"
#include "base/units.h"
#include "job/journal/backends.h"

namespace shunt::job {
namespace {

std::string get_environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim_whitespace(value != nullptr ? value : ""));
}

std::filesystem::path get_default_journal_path() {
  std::filesystem::path state_directory = get_environment_variable("XDG_STATE_HOME");
  if (!state_directory.is_absolute()) {
    state_directory = get_environment_variable("HOME");
    if (state_directory.empty())
      throw PreconditionError(
          "cannot locate the default journal because HOME is not set; pass --journal");
    state_directory /= ".local/state";
  }
  std::error_code ignored_error;  // A failure is reported when the journal file is opened.
  std::filesystem::create_directories(state_directory / "shunt", ignored_error);
  return state_directory / "shunt/journal.db";
}

bool is_host_and_port(const std::string& text) {
  const size_t colon_index = text.find_last_not_of("0123456789");
  return colon_index < text.size() - 1 && text[colon_index] == ':' && !text.contains('/');
}

// Returns `location`, or the default if it is empty, as a URL or an absolute path.
std::string resolve_location(const std::string& location) {
  if (location.empty()) {
    std::string environment_location = get_environment_variable("SHUNT_JOURNAL");
    if (environment_location.empty()) return get_default_journal_path();
    if (environment_location.starts_with('/') || environment_location.contains("://"))
      return environment_location;
    throw PreconditionError("SHUNT_JOURNAL must be an absolute path or redis://host:port");
  }
  if (location.contains("://")) return location;
  if (is_host_and_port(location) && !std::filesystem::exists(location)) {
    throw PreconditionError(
        "--journal is ambiguous; specify a server as redis://host:port, or prefix a file name with "
        "./");
  }
  return std::filesystem::absolute(location);
}

}  // namespace

std::unique_ptr<Journal> open_journal(const std::string& location, const JournalOptions& options) {
  const std::string resolved_location = resolve_location(location);
  if (!resolved_location.contains("://")) return open_sqlite_journal(resolved_location);
  Url url = Url::parse(resolved_location);
  if (url.scheme != "redis") {
    throw PreconditionError(
        "unsupported journal URL scheme {}://; expected a file path or redis://host:port",
        url.scheme);
  }
  if (!url.password) url.password = options.password;
  return open_redis_journal(url, options);
}

std::string get_redis_url_from_environment() {
  std::string host = get_environment_variable("REDIS_HOST");
  const std::string port = get_environment_variable("REDIS_PORT");
  if (!get_environment_variable("SHUNT_JOURNAL").empty()) return "";
  if (host.empty() || host.contains("://")) return host;
  if (port.empty() || host.contains(':')) return "redis://" + host;
  try {
    return std::format("redis://{}:{}", host, parse_integer(port, 1, UINT16_MAX));
  } catch (const PreconditionError&) {
    // The message of parse_integer() quotes `port`, which may be a URL that contains a password.
    throw PreconditionError(
        "REDIS_PORT is not a port number from 1 to 65535; correct it, or pass --journal");
  }
}

std::string get_journal_display_name(const std::string& location) {
  return redact_password(resolve_location(location));
}

}  // namespace shunt::job
