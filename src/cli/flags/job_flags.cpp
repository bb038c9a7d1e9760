#include "cli/flags/job_flags.h"

#include <filesystem>
#include <format>
#include <print>

#include "base/json.h"
#include "base/strings.h"
#include "base/subprocess.h"
#include "base/units.h"
#include "base/url.h"
#include "cli/flags/hook.h"
#include "cli/flags/signal_handler.h"

namespace shunt::cli {
namespace {

using ResultKind = job::RunResult::Status;

// Returns `object` with the `state`, `kind` and `subject` fields that plans, results and hook
// events share.
nlohmann::json add_job_fields(nlohmann::json object, const job::JobDescriptor& descriptor,
                              const char* state) {
  object.emplace("state", state);
  object.emplace("kind", descriptor.kind);
  object.emplace("subject", descriptor.job_key);
  return object;
}

struct RunReport {
  std::string text;
  std::string error_message;
  nlohmann::json summary;
};

RunReport build_run_report(const job::RunResult& result, const job::JobDescriptor& descriptor) {
  const std::map<ResultKind, const char*> state_names = {{ResultKind::kDone, "done"},
                                                         {ResultKind::kAborted, "aborted"},
                                                         {ResultKind::kInterrupted, "stopped"},
                                                         {ResultKind::kFailed, "failed"}};
  const job::JobTotals& totals = result.totals;
  const auto& [report, incomplete_work] = result.summary;
  std::string text =
      result.status == ResultKind::kDone && totals.unit_count == 0
          ? std::format("Job {} done: nothing to move.\n", result.job_id)
          : std::format("Job {} {} after {}: {} verified and committed, in {}.\n", result.job_id,
                        state_names.at(result.status), format_duration(result.elapsed),
                        job::format_size(totals.done_size, descriptor.size_unit),
                        format_plural(totals.done_unit_count, "unit"));
  nlohmann::json summary = {{"job", result.job_id},
                            {"measure", descriptor.size_unit},
                            {"amount_done", totals.done_size},
                            {"units_done", totals.done_unit_count},
                            {"seconds", result.elapsed.count()}};
  if (!report.text.empty()) {
    text = std::format("Job {} done after {}: {}", result.job_id, format_duration(result.elapsed),
                       report.text);
    summary.update(nlohmann::json::parse(report.json));
  }
  summary["error"] = result.error_message + incomplete_work;
  return {text, result.error_message + incomplete_work,
          add_job_fields(summary, descriptor, state_names.at(result.status))};
}

void print_resume_hint(job::JobId job_id, const std::string& journal_location) {
  std::print(
      stderr,
      "To resume, run the same command again or `shunt jobs resume {0}{1}`. To abort, run "
      "`shunt jobs abort {0}{1}`.\n",
      job_id,
      journal_location.empty()
          ? ""
          : " --journal " + quote_shell_argument(job::get_journal_display_name(journal_location)));
}

}  // namespace

void add_job_limit_options(CLI::App& command, job::JobLimitsUpdate& limits_update) {
  auto make_limit_setter = [&](const char* limit_name) {
    return [&limits_update, limit_name](const std::string& text) {
      limits_update.set_limit(limit_name, text);
    };
  };
  add_option(command, "--workers N", make_limit_setter("workers"),
             "Maximum number of concurrent work units");
  add_option(
      command, "--rate AMOUNT", make_limit_setter("rate"),
      "Rate limit in bytes, rows or documents per second, such as 100MB or 5000; 0 for unlimited");
  add_option(command, "--window HOURS", make_limit_setter("window"),
             "Start work units only in this local time window, such as 22:00-06:00, or always");
}

void add_journal_option(CLI::App& command, std::string& journal_location) {
  add_option(command, "--journal PATH", make_string_setter(journal_location),
             "The journal file, or redis://host:port (default SHUNT_JOURNAL, or else "
             "~/.local/state/shunt/journal.db)");
}

std::unique_ptr<job::Journal> open_journal(const CliContext& context,
                                           const std::string& journal_location) {
  return job::open_journal(context.get_unredacted_argument(journal_location),
                           {.password = context.journal_password});
}

void warn_about_redis_journal(const std::string& journal_location) try {
  const std::string redis_journal =
      journal_location.empty() ? job::get_redis_url_from_environment() : "";
  if (redis_journal.empty()) return;
  std::println(stderr, "REDIS_HOST is set, so reindex jobs are stored in --journal {}",
               quote_shell_argument(job::get_journal_display_name(redis_journal)));
} catch (const PreconditionError&) {
  return;  // reindex also rejects invalid Redis variables, so that journal contains no jobs.
}

int run_stored_command(CliContext context, const job::Invocation& invocation) {
  context.arguments = invocation.arguments;
  // A missing directory is ignored, because only a command with relative paths depends on it.
  std::error_code ignored_error;
  std::filesystem::current_path(invocation.working_directory, ignored_error);
  return context.dispatch(context);
}

void JobFlags::register_options(CLI::App& command) {
  add_flag(command, "--execute", should_execute,
           "Run the job. Without this flag, shunt only prints the plan");
  add_job_limit_options(command, run_options.limits_update);
  add_option(
      command, "--retries N",
      [this](const auto& text) { run_options.max_retries = parse_integer(text, 0, 1000); },
      "Maximum number of retries per work unit (default 5)");
  add_option(
      command, "--patience TIME",
      [this](const auto& text) { run_options.stall_timeout = parse_duration(text); },
      "Fail if the servers stall the job for this duration (default 30m)");
  add_journal_option(command, journal_location);
  add_json_flag(command, use_json);
  add_quiet_flag(command, is_quiet);
  add_option(command, "--hook COMMAND", make_string_setter(hook_command),
             "Run this shell command when the job ends, fails or waits");
  set_failure_listener(command, [this](const std::exception& error) {
    const job::JobReport error_report = describe_failure(error);
    if (should_execute)
      run_hook(hook_command, nlohmann::json::parse(error_report.json), error_report.text, use_json);
  });
}

void JobFlags::report_waiting(const std::string& reason) const {
  job::ProgressPrinter(get_progress_style(is_quiet, use_json), "").log_message(reason);
  run_hook(hook_command, {{"state", "waiting"}, {"status", reason}}, reason, use_json);
}

int JobFlags::run_job(const CliContext& context, job::Job& job) const {
  if (context.remote_worker_callback) {
    context.remote_worker_callback(job, run_options);
    return kExitSuccess;
  }
  if (!should_execute) {
    job::JobReport plan = job.preview_plan();
    plan.text += "\nNothing was changed. Add --execute to do this.\n";
    plan.json = to_display_json(
        add_job_fields(nlohmann::json::parse(plan.json), job.get_descriptor(), "planned"));
    print_report(plan, use_json);
    return kExitSuccess;
  }
  const bool is_restart = context.restart_mode != CliContext::RestartMode::kNone;
  const SignalHandler signal_handler;
  job::RunOptions effective_options = run_options;
  effective_options.invocation = {std::filesystem::current_path(), context.arguments};
  effective_options.interrupt_token = signal_handler.get_stop_token();
  effective_options.should_abort = context.restart_mode == CliContext::RestartMode::kAbort;
  effective_options.progress_style = get_progress_style(is_quiet, use_json);
  // A restart uses the limits in the journal, which include any changes made by `shunt jobs set`.
  if (is_restart) effective_options.limits_update = {};
  const std::string& effective_journal = is_restart ? context.journal_location : journal_location;
  const job::JobDescriptor descriptor = job.get_descriptor();
  effective_options.on_wait = [&](job::JobId job_id, const std::string& reason) {
    const bool is_waiting = !reason.empty();
    run_hook(hook_command,
             add_job_fields({{"job", job_id}, {"status", reason}}, descriptor,
                            is_waiting ? "waiting" : "resumed"),
             std::format("Job {}: {}", job_id, is_waiting ? reason : "resumed"), use_json);
  };
  const job::RunResult result =
      job::run_job(job, *open_journal(context, effective_journal), effective_options);

  const auto [text, error_message, summary] = build_run_report(result, descriptor);
  if (!error_message.empty()) std::println(stderr, "shunt: {}", error_message);
  print_report({text, to_display_json(summary)}, use_json);
  if (result.status == ResultKind::kInterrupted || result.status == ResultKind::kFailed) {
    print_resume_hint(result.job_id, effective_journal);
  }
  run_hook(hook_command, summary, std::string(trim_whitespace(text + error_message)), use_json);
  if (result.status == ResultKind::kDone)
    return error_message.empty() ? kExitSuccess : kExitPartialSuccess;
  return effective_options.should_abort && result.status == ResultKind::kAborted ? kExitSuccess
                                                                                 : kExitFailure;
}

}  // namespace shunt::cli
