#pragma once

#include "cli/flags/credential_flags.h"
#include "cli/flags/job_flags.h"
#include "cli/flags/toolkit_file.h"
#include "mysql/chunking/chunk_executor.h"

namespace shunt::cli {

// The flags that throttle a MySQL job by server load and replication lag.
struct ThrottleFlags {
  std::vector<std::string> replica_urls;
  mysql::LoadMonitorOptions thresholds;

  // `default_description` is help text that states which replicas are monitored without --replica.
  void register_options(CLI::App& command, const std::string& default_description);
  // A replica URL without credentials inherits those of `server_url`.
  mysql::LoadMonitorOptions build_monitor_options(const CliContext& context,
                                                  const CredentialFlags& credentials,
                                                  const Url& server_url) const;
};

// The flags of the jobs that process a MySQL, MariaDB or TiDB table in chunks.
struct MySqlFlags {
  std::string url;
  std::string toolkit_file_path;
  std::string log_path;
  ThrottleFlags throttle_flags;
  std::optional<uint64_t> chunk_size;
  mysql::ChunkOptions chunk_options;
  CredentialFlags credentials;
  JobFlags job_flags;
  ToolkitFile toolkit_file;

  void register_url_argument(CLI::App& command);
  void register_options(CLI::App& command);

  // Loads the tidb-toolkit file, if --file is set, fills in `chunk_options`, and returns the
  // server's endpoint. Flags take precedence over the file.
  mysql::Endpoint resolve_options(const CliContext& context);
  bool has_job_in_journal(const CliContext& context, const std::string& job_key,
                          job::JobState state) const;
  int run_job(const CliContext& context, job::Job& job) const;
};

}  // namespace shunt::cli
