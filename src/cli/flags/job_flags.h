#pragma once

#include "cli/flags/output.h"
#include "job/engine/job_runner.h"

namespace shunt::cli {

void add_job_limit_options(CLI::App& command, job::JobLimitsUpdate& limits_update);
void add_journal_option(CLI::App& command, std::string& journal_location);

// Opens the journal at `journal_location`, the redacted value of --journal. Its password is taken
// from `context`.
std::unique_ptr<job::Journal> open_journal(const CliContext& context,
                                           const std::string& journal_location);

// Prints a note to stderr if `journal_location` is empty and REDIS_HOST is set, because reindex
// then uses a different journal than the default one that the caller displays.
void warn_about_redis_journal(const std::string& journal_location);

// Runs `invocation`, a job's stored command line, in this process. Changes to its original working
// directory first.
int run_stored_command(CliContext context, const job::Invocation& invocation);

// The flags of every command that runs a job.
struct JobFlags {
  bool should_execute = false;
  bool use_json = false;
  bool is_quiet = false;
  std::string journal_location;
  std::string hook_command;
  job::RunOptions run_options;

  void register_options(CLI::App& command);

  // Logs `reason` and runs the hook, to report that the command is waiting before its job can
  // start.
  void report_waiting(const std::string& reason) const;

  // Prints the plan of `job` or, with --execute, runs the job. Returns the exit status.
  int run_job(const CliContext& context, job::Job& job) const;
};

}  // namespace shunt::cli
