#include "cli/flags/mysql_flags.h"

#include <format>
#include <fstream>

#include "base/strings.h"
#include "base/units.h"
#include "base/unix_time.h"

namespace shunt::cli {
namespace {

constexpr int kMaxChunkRows = 100'000'000;

std::function<void(const std::string&)> open_log(const std::string& path) {
  auto file = std::make_shared<std::ofstream>(path, std::ios::app);
  if (!*file)
    throw PreconditionError(
        "cannot open log file {} for writing; check the path and its permissions", path);
  return [file, mutex = std::make_shared<std::mutex>()](const std::string& line) {
    std::lock_guard lock(*mutex);
    *file << std::format("[{}] {}\n", format_local_time(), trim_whitespace(line)) << std::flush;
  };
}

}  // namespace

void ThrottleFlags::register_options(CLI::App& command, const std::string& default_description) {
  add_option(
      command, "--replica URL...", [this](const auto& text) { replica_urls.push_back(text); },
      "Monitor the lag of this replica, or `none`. Default: " + default_description);
  add_option(
      command, "--max-lag TIME",
      [this](const auto& text) {
        thresholds.max_lag = std::max(parse_duration(text), milliseconds(1));
      },
      "Pause while replication lag exceeds this duration (default 10s)");
  add_option(
      command, "--max-load N",
      [this](const auto& text) { thresholds.max_load = parse_integer(text, 1, 1'000'000); },
      "Pause while other clients run more than N concurrent statements (default 50)");
}

mysql::LoadMonitorOptions ThrottleFlags::build_monitor_options(const CliContext& context,
                                                               const CredentialFlags& credentials,
                                                               const Url& server_url) const {
  mysql::LoadMonitorOptions options = thresholds;
  // An abort monitors no replicas, so that an unreachable replica cannot block it.
  const bool is_aborting = context.restart_mode == CliContext::RestartMode::kAbort;
  if (is_aborting || !replica_urls.empty()) options.replicas.emplace();
  for (const std::string& text : replica_urls) {
    if (is_aborting || to_lowercase(text) == "none") continue;
    Url replica_url = credentials.resolve_url(context, text);
    if (replica_url.user.empty()) replica_url.user = server_url.user;
    if (!replica_url.password && replica_url.user == server_url.user)
      replica_url.password = server_url.password;
    options.replicas->push_back(
        mysql::Endpoint::from_url(replica_url, credentials.get_tls_options()));
  }
  return options;
}

void MySqlFlags::register_url_argument(CLI::App& command) {
  add_option(command, "URL", make_string_setter(url),
             "mysql://user:password@host:port/database; mysqls:// for TLS");
}

void MySqlFlags::register_options(CLI::App& command) {
  add_option(command, "-f,--file PATH", make_string_setter(toolkit_file_path),
             "Read the job from this tidb-toolkit configuration file");
  add_option(command, "-l,--log PATH", make_string_setter(log_path),
             "Append a line to this file for each finished task");
  add_flag(command, "-e", job_flags.should_execute, "Alias for --execute");
  add_option(
      command, "--chunk-time TIME",
      [this](const auto& text) {
        chunk_options.chunk_time = parse_duration(text);
        if (chunk_options.chunk_time.count() == 0)
          throw PreconditionError("the duration must be greater than 0, got '{}'", text);
      },
      "Target duration of each transaction (default 200ms)");
  add_option(
      command, "--chunk-size ROWS",
      [this](const auto& text) { chunk_size = parse_integer(text, 1, kMaxChunkRows); },
      "Maximum number of rows per chunk (default 100000)");
  throttle_flags.register_options(command, "the replicas that the server reports");
  job_flags.register_options(command);
  credentials.register_options(command);
}

mysql::Endpoint MySqlFlags::resolve_options(const CliContext& context) {
  if (url.empty() && toolkit_file_path.empty()) throw UsageError("give a URL, or a file with -f");
  if (!toolkit_file_path.empty()) toolkit_file = ToolkitFile(toolkit_file_path);
  auto endpoint = mysql::Endpoint::from_url(
      url.empty() ? credentials.add_default_password(context, toolkit_file.build_url())
                  : credentials.resolve_url(context, url),
      credentials.get_tls_options());

  for (const char* key : {"basic.batch_size", "dml.chunk_update.chunk_size"}) {
    toolkit_file.apply_value(
        key, [&](auto& text) { chunk_options.max_rows = parse_integer(text, 1, kMaxChunkRows); });
  }
  chunk_options.max_rows = chunk_size.value_or(chunk_options.max_rows);
  toolkit_file.apply_value("basic.max_workers", [&](auto& text) {
    auto& worker_count = job_flags.run_options.limits_update.worker_count;
    if (!worker_count) worker_count = parse_integer(text, 1, job::kMaxWorkers);
  });

  chunk_options.load_monitor =
      throttle_flags.build_monitor_options(context, credentials, endpoint.url);
  if (!log_path.empty()) chunk_options.log = open_log(log_path);
  return endpoint;
}

bool MySqlFlags::has_job_in_journal(const CliContext& context, const std::string& job_key,
                                    job::JobState state) const {
  const bool is_restart = context.restart_mode != CliContext::RestartMode::kNone;
  return std::ranges::any_of(
      open_journal(context, is_restart ? context.journal_location : job_flags.journal_location)
          ->list_jobs(),
      [&](auto& job_record) { return job_record.state == state && job_record.job_key == job_key; });
}

int MySqlFlags::run_job(const CliContext& context, job::Job& job) const {
  if (context.restart_mode != CliContext::RestartMode::kNone &&
      !has_job_in_journal(context, job.get_descriptor().job_key, job::JobState::kUnfinished)) {
    throw PreconditionError(
        "the job's configuration file was edited and now describes a different job ({}); restore "
        "its original contents",
        job.get_descriptor().job_key);
  }
  return job_flags.run_job(context, job);
}

}  // namespace shunt::cli
