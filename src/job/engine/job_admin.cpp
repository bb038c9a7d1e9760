#include "job/engine/job_admin.h"

#include <array>

#include "job/engine/status_reporter.h"

namespace shunt::job {
namespace {

using nlohmann::json;

constexpr size_t kMaxListedUnits = 20;
// An older snapshot indicates that the owner is hung. The value allows for clock skew between
// hosts.
constexpr int64_t kStaleSnapshotAgeMs = 60'000;

json read_progress_snapshot(Journal& journal, JobId job_id) {
  json snapshot = StatusReporter::read_topic(journal, job_id, StatusReporter::kProgressTopic);
  return snapshot.empty() ? json::object() : snapshot;
}

bool is_stale(const json& snapshot) {
  return snapshot.contains("time") &&
         get_unix_time_ms() - snapshot["time"].get<int64_t>() >= kStaleSnapshotAgeMs;
}

// Returns the job's `status` field. The throttle reason in `snapshot` is used only while the owner
// is alive.
std::string get_status_message(const JobRecord& job_record, const json& snapshot) {
  if (!job_record.status_message.empty() || job_record.state != JobState::kUnfinished)
    return job_record.status_message;
  if (job_record.has_live_owner) {
    return is_stale(snapshot) ? "the job's process has not reported progress for over a minute"
                              : snapshot.value("held_back", "");
  }
  if (job_record.control_request == ControlRequest::kAbort)
    return "an abort was requested but has not completed";
  return snapshot.value("at_work", false) ? "the job's process exited without cleaning up" : "";
}

// Returns the rate, in size units per second, between each pair of consecutive samples in
// `history`.
json compute_throughput(const json& history) {
  json intervals = json::array();
  for (size_t i = 1; i < history.size(); ++i) {
    auto get_delta = [&](size_t column_index) {
      return history[i][column_index].get<double>() - history[i - 1][column_index].get<double>();
    };
    intervals.push_back({{"from", history[i - 1][0]},
                         {"to", history[i][0]},
                         {"rate", std::max(0.0, 1000 * get_delta(1) / get_delta(0))}});
  }
  return intervals;
}

JobRecord get_running_job(Journal& journal, JobId job_id) {
  JobRecord job_record = get_unfinished_job(journal, job_id);
  if (!job_record.has_live_owner)
    throw PreconditionError("job {0} is not running; start it with `shunt jobs resume {0}`",
                            job_id);
  if (job_record.control_request == ControlRequest::kAbort)
    throw PreconditionError("job {} is being aborted", job_id);
  return job_record;
}

}  // namespace

std::string get_state_name(const JobRecord& job_record) {
  if (job_record.state != JobState::kUnfinished)
    return job_record.state == JobState::kDone ? "done" : "aborted";
  if (!job_record.has_live_owner) return job_record.status_message.empty() ? "stopped" : "failed";
  return job_record.control_request == ControlRequest::kPause   ? "paused"
         : job_record.control_request == ControlRequest::kAbort ? "aborting"
                                                                : "running";
}

json describe_job(Journal& journal, const JobRecord& job_record) {
  const JobTotals totals = journal.get_totals(job_record.id);
  const std::string state = get_state_name(job_record);
  const json snapshot =
      state == "done" ? json::object() : read_progress_snapshot(journal, job_record.id);
  uint64_t total_size = totals.total_size;
  uint64_t in_flight_size = 0;
  double throughput = 0;
  if (!snapshot.empty()) {
    total_size += snapshot.at("unplanned").get<uint64_t>();
    if (job_record.has_live_owner && !is_stale(snapshot)) {
      in_flight_size =
          std::min(snapshot.at("in_flight").get<uint64_t>(), total_size - totals.done_size);
      throughput = state == "running" ? snapshot.at("rate").get<double>() : 0;
    }
  }
  const auto remaining_size = static_cast<double>(total_size - totals.done_size - in_flight_size);
  return {{"job", job_record.id},
          {"kind", job_record.kind},
          {"subject", job_record.job_key},
          {"state", state},
          {"status", get_status_message(job_record, snapshot)},
          {"started", job_record.start_time},
          {"workers", job_record.limits.worker_count},
          {"processes", job_record.process_count},
          {"rate", job_record.limits.rate_limit},
          {"window", job_record.limits.time_window.to_string()},
          {"measure", job_record.size_unit},
          {"amount", total_size},
          {"amount_done", totals.done_size},
          {"amount_in_flight", in_flight_size},
          {"speed", throughput},
          {"seconds_left", throughput > 0 ? json(remaining_size / throughput) : json()},
          {"units", totals.unit_count},
          {"units_done", totals.done_unit_count}};
}

json describe_job_in_detail(Journal& journal, const JobRecord& job_record) {
  json description = describe_job(journal, job_record);
  description["shards"] =
      StatusReporter::read_topic(journal, job_record.id, StatusReporter::kShardsTopic);
  description["notes"] =
      StatusReporter::read_topic(journal, job_record.id, StatusReporter::kLogTopic);
  description["throughput"] = compute_throughput(
      StatusReporter::read_topic(journal, job_record.id, StatusReporter::kHistoryTopic));
  json& units = description["open_units"] = json::array();
  const std::array state_names = {"queued", job_record.has_live_owner ? "running" : "stopped",
                                  "staged"};
  for (const auto& [unit, state, last_error] :
       journal.list_open_units(job_record.id, kMaxListedUnits)) {
    units.push_back({{"unit", unit.label},
                     {"state", state_names.at(static_cast<size_t>(state))},
                     {"step", unit.last_step},
                     {"failures", unit.failure_count},
                     {"error", last_error}});
  }
  return description;
}

void wait_for_owner_heartbeat(Journal& journal, JobId job_id) {
  const json initial_snapshot = read_progress_snapshot(journal, job_id);
  wait_until(
      [&] {
        return !journal.get_job(job_id).has_live_owner ||
               read_progress_snapshot(journal, job_id) != initial_snapshot;
      },
      JournalOptions().lease_ttl + std::chrono::seconds(2));
}

JobRecord get_unfinished_job(Journal& journal, JobId job_id) {
  JobRecord job_record = journal.get_job(job_id);
  if (job_record.state != JobState::kUnfinished)
    throw PreconditionError("job {} is already {}", job_id, get_state_name(job_record));
  return job_record;
}

void pause_job(Journal& journal, JobId job_id) {
  journal.set_control_request(get_running_job(journal, job_id).id, ControlRequest::kPause);
}

void unpause_job(Journal& journal, JobId job_id) {
  journal.set_control_request(get_running_job(journal, job_id).id, ControlRequest::kRun);
}

void update_job_limits(Journal& journal, JobId job_id, const JobLimitsUpdate& update) {
  journal.update_limits(get_unfinished_job(journal, job_id).id, update);
}

}  // namespace shunt::job
