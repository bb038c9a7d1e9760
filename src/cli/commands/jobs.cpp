#include <filesystem>
#include <format>

#include "base/json.h"
#include "base/strings.h"
#include "base/subprocess.h"
#include "base/terminal.h"
#include "base/units.h"
#include "cli/commands/dispatch.h"
#include "cli/flags/credential_flags.h"
#include "cli/flags/job_flags.h"
#include "job/engine/job_admin.h"

namespace shunt::cli {
namespace {

using job::ControlRequest;
using job::JobRecord;
using job::JobState;
using nlohmann::json;
using TableRows = std::vector<std::vector<std::string>>;

struct JobAdminFlags {
  job::JobId job_id = 0;
  std::string journal_location;
  bool use_json = false;
  job::JobLimitsUpdate limits_update;
  CredentialFlags credentials;
};

// Opens the journal, but throws PreconditionError if --journal names a missing file, so that a
// mistyped path is not reported as an empty journal.
std::unique_ptr<job::Journal> open_existing_journal(const CliContext& context,
                                                    const JobAdminFlags& flags) {
  const std::string journal_name = job::get_journal_display_name(flags.journal_location);
  if (!flags.journal_location.empty() && !journal_name.contains("://") &&
      !std::filesystem::exists(journal_name)) {
    throw PreconditionError("journal file {} does not exist; check the --journal path",
                            journal_name);
  }
  return open_journal(context, flags.journal_location);
}

std::string format_job_progress(const json& job_json) {
  return job::format_size(job_json["amount_done"], job_json["measure"]) + " of " +
         job::format_size(job_json["amount"], job_json["measure"]);
}

int list_jobs(const CliContext& context, const JobAdminFlags& flags) {
  if (!flags.use_json) warn_about_redis_journal(flags.journal_location);
  auto journal = open_existing_journal(context, flags);
  json jobs_json = json::array();
  TableRows rows = {{"job", "state", "started (UTC)", "done", "what"}};
  for (const JobRecord& job_record : journal->list_jobs()) {
    jobs_json.push_back(describe_job(*journal, job_record));
    rows.push_back({std::to_string(job_record.id), get_state_name(job_record),
                    job_record.start_time, format_job_progress(jobs_json.back()),
                    job_record.kind + " " + job_record.job_key});
  }
  const std::string journal_name = job::get_journal_display_name(flags.journal_location);
  const std::string empty_message =
      journal_name.contains("://") ? "No jobs in " + journal_name + ".\n" : "No jobs.\n";
  print_report({jobs_json.empty() ? empty_message : format_table(rows, "rlllll"),
                to_display_json({{"jobs", jobs_json}})},
               flags.use_json);
  return kExitSuccess;
}

std::string format_job_details(const JobRecord& job_record, const json& job_json) {
  auto format_rate = [&](uint64_t size) {
    return job::format_size(size, job_record.size_unit) + "/s";
  };
  const std::string status = job_json["status"];
  TableRows rows = {
      {"job", std::format("{}: {} {}", job_record.id, job_record.kind, job_record.job_key)},
      {"state", get_state_name(job_record) + (status.empty() ? "" : " (" + status + ")")},
      {"command",
       "shunt " + join_strings(job_record.invocation.arguments, " ", quote_shell_argument)},
      {"started", job_record.start_time + " UTC"},
      {"done",
       std::format("{}, {} of {}", format_job_progress(job_json),
                   format_count(job_json["units_done"]), format_plural(job_json["units"], "unit"))},
      {"workers", std::to_string(job_record.limits.worker_count) +
                      (job_record.process_count > 1
                           ? std::format(" in each of {} processes", job_record.process_count)
                           : "")},
      {"rate",
       job_record.limits.rate_limit == 0 ? "unlimited" : format_rate(job_record.limits.rate_limit)},
      {"window", job_record.limits.time_window.to_string()}};
  if (const json& seconds_remaining = job_json["seconds_left"]; !seconds_remaining.is_null()) {
    rows.push_back({"speed", std::format("{}, {} left", format_rate(job_json["speed"]),
                                         format_duration(std::chrono::duration<double>(
                                             seconds_remaining.get<double>())))});
  }
  return format_table(rows, "ll");
}

int show_job(const CliContext& context, const JobAdminFlags& flags) {
  auto journal = open_existing_journal(context, flags);
  const JobRecord job_record = journal->get_job(flags.job_id);
  const json job_json = describe_job_in_detail(*journal, job_record);
  TableRows shard_rows = {{"table", "shard", "before", "now", "planned"}};
  for (const json& shard : job_json["shards"]) {
    auto format_size = [&](const char* field_name) {
      return job::format_size(shard[field_name], job_record.size_unit);
    };
    shard_rows.push_back({shard["table"], shard["shard"], format_size("before"), format_size("now"),
                          format_size("planned")});
  }
  TableRows unit_rows = {{"unit", "state", "last step", "failures", "last error"}};
  for (const json& unit : job_json["open_units"]) {
    unit_rows.push_back(
        {unit["unit"], unit["state"], unit["step"], unit["failures"].dump(), unit["error"]});
  }
  std::string text = format_job_details(job_record, job_json);
  if (shard_rows.size() > 1) text += "\n" + format_table(shard_rows, "lrrrr");
  if (unit_rows.size() > 1) text += "\n" + format_table(unit_rows, "lllrl");
  print_report({text, to_display_json(job_json)}, flags.use_json);
  return kExitSuccess;
}

int restart_job(CliContext context, const JobAdminFlags& flags, job::Invocation invocation,
                CliContext::RestartMode restart_mode) {
  context.restart_mode = restart_mode;
  context.journal_location =
      flags.journal_location.empty() ? "" : job::get_journal_display_name(flags.journal_location);
  if (flags.credentials.password) context.password = flags.credentials.password;
  std::erase(invocation.arguments, "--json");
  if (flags.use_json) invocation.arguments.emplace_back("--json");
  return run_stored_command(context, invocation);
}

int pause_job(const CliContext& context, const JobAdminFlags& flags) {
  job::pause_job(*open_existing_journal(context, flags), flags.job_id);
  return show_job(context, flags);
}

int resume_job(const CliContext& context, const JobAdminFlags& flags) {
  auto journal = open_existing_journal(context, flags);
  JobRecord job_record = get_unfinished_job(*journal, flags.job_id);
  if (job_record.has_live_owner) {
    unpause_job(*journal, flags.job_id);
    wait_for_owner_heartbeat(*journal, flags.job_id);
    job_record = journal->get_job(flags.job_id);
    if (job_record.has_live_owner || job_record.state != JobState::kUnfinished)
      return show_job(context, flags);
  }
  return restart_job(context, flags, job_record.invocation, CliContext::RestartMode::kResume);
}

int set_job_limits(const CliContext& context, const JobAdminFlags& flags) {
  if (flags.limits_update.empty())
    throw PreconditionError("no limit specified for job {}; pass --workers, --rate or --window",
                            flags.job_id);
  update_job_limits(*open_existing_journal(context, flags), flags.job_id, flags.limits_update);
  return show_job(context, flags);
}

int abort_job(const CliContext& context, const JobAdminFlags& flags) {
  auto journal = open_existing_journal(context, flags);
  journal->set_control_request(get_unfinished_job(*journal, flags.job_id).id,
                               ControlRequest::kAbort);
  if (!wait_until([&] { return !journal->get_job(flags.job_id).has_live_owner; },
                  std::chrono::minutes(30))) {
    throw NonRetryableError(
        "timed out after 30m waiting for the process of job {0} to exit after the abort request; "
        "check `shunt jobs show {0}`",
        flags.job_id);
  }
  JobRecord job_record = journal->get_job(flags.job_id);
  if (job_record.state != JobState::kUnfinished) return show_job(context, flags);
  return restart_job(context, flags, job_record.invocation, CliContext::RestartMode::kAbort);
}

}  // namespace

void add_jobs_commands(CommandRegistry& registry) {
  CLI::App& group = registry.add_group("jobs", "Monitor and control jobs");
  auto flags = std::make_shared<JobAdminFlags>();
  const CliContext& context = registry.get_context();
  auto add_job_subcommand = [&](const std::string& name, const std::string& description,
                                const std::string& example_arguments,
                                CommandRegistry::Action action) -> CLI::App& {
    CLI::App& command = registry.add_command(
        group, name, description, "shunt jobs " + name + example_arguments, std::move(action));
    if (name != "list") {
      add_option(
          command, "JOB",
          [flags](const auto& text) { flags->job_id = parse_integer(text, 1, INT32_MAX); },
          "The job id", Requirement::kRequired);
    }
    add_journal_option(command, flags->journal_location);
    add_json_flag(command, flags->use_json);
    return command;
  };
  add_job_subcommand("list", "List the journal's jobs", "",
                     [flags, &context] { return list_jobs(context, *flags); });
  add_job_subcommand("show", "Show a job and its unfinished work units", " 1",
                     [flags, &context] { return show_job(context, *flags); });
  add_job_subcommand("pause", "Pause a running job", " 1",
                     [flags, &context] { return pause_job(context, *flags); });
  flags->credentials.register_password_file_option(
      add_job_subcommand("resume", "Resume a paused job, or restart a job whose process has exited",
                         " 1", [flags, &context] { return resume_job(context, *flags); }));
  add_job_limit_options(
      add_job_subcommand("set", "Change a job's limits, even while it is running",
                         " 1 --workers 4 --rate 200MB",
                         [flags, &context] { return set_job_limits(context, *flags); }),
      flags->limits_update);
  flags->credentials.register_password_file_option(add_job_subcommand(
      "abort", "Abort a job: keep committed work, and remove uncommitted data from the servers",
      " 1", [flags, &context] { return abort_job(context, *flags); }));
}

}  // namespace shunt::cli
