#include <filesystem>
#include <format>

#include "base/json.h"
#include "base/strings.h"
#include "base/units.h"
#include "cli/commands/dispatch.h"
#include "cli/flags/credential_flags.h"
#include "cli/flags/job_flags.h"
#include "cli/flags/signal_handler.h"

namespace shunt::cli {
namespace {

struct WorkerFlags {
  std::string journal_location;
  job::JobId job_id_filter = 0;
  bool use_json = false;
  bool is_quiet = false;
  CredentialFlags credentials;
};

// Rebuilds the job from the command line in `job_record`, and runs its work units for as long as
// the job's owner process is alive.
void run_remote_worker(CliContext context, const WorkerFlags& flags,
                       const job::JobRecord& job_record, const std::stop_token& stop_token) {
  if (flags.credentials.password) context.password = flags.credentials.password;
  context.remote_worker_callback = [&](job::Job& job, job::RunOptions options) {
    if (job.get_descriptor().job_key != job_record.job_key) {
      throw PreconditionError(
          "job {} is {}, but its command line resolves to {} on this machine; use the same "
          "configuration as the job's owner",
          job_record.id, job_record.job_key, job.get_descriptor().job_key);
    }
    options.interrupt_token = stop_token;
    options.progress_style = get_progress_style(flags.is_quiet, flags.use_json);
    uint64_t unit_count = job::run_remote_worker(
        job, *open_journal(context, flags.journal_location), job_record.id, options);
    print_report(
        {std::format("Left job {} after {}.\n", job_record.id, format_plural(unit_count, "unit")),
         to_display_json({{"job", job_record.id}, {"units_done", unit_count}})},
        flags.use_json);
  };
  run_stored_command(context, job_record.invocation);
}

int run_worker(const CliContext& context, WorkerFlags& flags) {
  if (flags.journal_location.empty())
    flags.journal_location = job::get_redis_url_from_environment();
  if (!job::get_journal_display_name(flags.journal_location).contains("://")) {
    throw PreconditionError(
        "shunt worker requires a Redis journal; pass --journal redis://host:port");
  }
  const SignalHandler signal_handler;
  const auto journal = open_journal(context, flags.journal_location);
  const auto initial_directory = std::filesystem::current_path();
  do {
    for (const job::JobRecord& job_record : journal->list_jobs()) {
      if (flags.job_id_filter != 0 && job_record.id != flags.job_id_filter) continue;
      if (flags.job_id_filter != 0 && !job_record.is_shared) {
        throw PreconditionError("job {} has the kind '{}', which does not support remote workers",
                                job_record.id, job_record.kind);
      }
      if (job_record.state != job::JobState::kUnfinished) {
        if (flags.job_id_filter != 0) return kExitSuccess;
      } else if (job_record.is_shared && job_record.has_live_owner &&
                 job_record.control_request != job::ControlRequest::kAbort) {
        run_remote_worker(context, flags, job_record, signal_handler.get_stop_token());
        std::filesystem::current_path(initial_directory);
        break;
      }
    }
  } while (sleep_for(milliseconds(300), signal_handler.get_stop_token()));
  return kExitSuccess;
}

}  // namespace

void add_worker_command(CommandRegistry& registry) {
  auto flags = std::make_shared<WorkerFlags>();
  CLI::App& command = registry.add_command(
      registry.get_root_command(), "worker",
      "Run work units of the reindex jobs in a Redis journal",
      "shunt worker --journal redis://localhost:6379",
      [flags, &registry] { return run_worker(registry.get_context(), *flags); });
  add_option(command, "--journal URL", make_string_setter(flags->journal_location),
             "The journal as redis://host:port (default SHUNT_JOURNAL, or else REDIS_HOST)");
  add_option(
      command, "--job N",
      [flags](const auto& text) { flags->job_id_filter = parse_integer(text, 1, INT32_MAX); },
      "Work only on this job, and exit when it ends");
  flags->credentials.register_password_file_option(command);
  add_json_flag(command, flags->use_json);
  add_quiet_flag(command, flags->is_quiet);
}

}  // namespace shunt::cli
