#include <algorithm>
#include <format>
#include <map>
#include <mutex>
#include <ranges>
#include <set>
#include <thread>

#include "base/retry.h"
#include "job/journal/backends.h"
#include "job/journal/redis_script.h"

namespace shunt::job {
namespace {

constexpr const char* kJournalScript =
#include "redis_journal.lua.inc"
    ;

using StringList = std::vector<std::string>;

template <typename Number>
std::string format_integer(Number number) {
  return std::to_string(static_cast<int64_t>(number));
}

// Reads the values of a script reply sequentially. Each read_*() call consumes the next value.
class ReplyReader {
 public:
  explicit ReplyReader(StringList values) : values_(std::move(values)) {}
  std::string read_text() { return std::move(values_.at(next_index_++)); }
  int64_t read_integer() { return std::stoll(read_text()); }
  uint64_t read_unsigned() { return read_integer(); }
  bool has_next() const { return next_index_ < values_.size(); }

  UnitRecord read_unit_record() {
    return {{read_text(), read_text(), read_unsigned(), read_text(), read_integer(), read_text(),
             static_cast<int>(read_integer()), read_integer()},
            static_cast<UnitState>(read_integer()),
            read_text()};
  }

 private:
  StringList values_;
  size_t next_index_ = 1;  // Index 0 is the status code.
};

// The client side of the Redis journal; redis_journal.lua defines the keys and the state
// transitions. This class tracks the jobs and units that its session holds, and renews their leases
// on a heartbeat thread.
class RedisJournal final : public Journal {
 public:
  RedisJournal(const Url& url, const JournalOptions& options)
      : options_(options), script_(url, kJournalScript) {
    call_script("list_jobs", 0, {"0"});
  }

  ~RedisJournal() override {
    heartbeat_thread_ = {};
    should_retry_ = false;
    send_for_each_job("leave_job");
  }

  JobId acquire_job(const JobDescriptor& descriptor, const Invocation& invocation) override {
    // If the job has another owner, this loop polls that owner's lease deadline. A live owner
    // advances the deadline, whereas a dead owner's lease expires and the job can be acquired.
    for (std::string first_deadline;; sleep_for(milliseconds(50))) {
      std::lock_guard lock(mutex_);
      StringList reply_values = execute_action(
          "acquire_job", 0,
          {descriptor.kind, descriptor.job_key, descriptor.size_unit,
           format_integer(descriptor.default_worker_count), format_integer(descriptor.is_shared),
           format_integer(descriptor.replans_on_resume), invocation.working_directory,
           encode_arguments(invocation.arguments)});
      bool has_other_owner = reply_values.front() == "already_owned";
      ReplyReader reply(std::move(reply_values));
      JobId job_id = reply.read_integer();
      if (!has_other_owner)
        return register_membership(job_id, {reply.read_text(), reply.read_integer()});
      std::string deadline = reply.read_text();
      if (first_deadline.empty()) first_deadline = deadline;
      if (deadline != first_deadline) throw make_already_running_error(job_id);
    }
  }

  void join_job(JobId job_id) override {
    std::lock_guard lock(mutex_);
    register_membership(job_id, {call_script("join_job", job_id).read_text()});
  }

  void delete_job(JobId job_id) override {
    std::lock_guard lock(mutex_);
    call_script("delete_job", job_id);
    memberships_.erase(job_id);
  }

  std::vector<JobRecord> list_recent_jobs(int newest_count) override {
    std::set<JobId> job_ids;
    for (ReplyReader reply = call_script("list_jobs", 0, {format_integer(newest_count)});
         reply.has_next();)
      job_ids.insert(reply.read_integer());
    return job_ids | std::views::transform([this](JobId job_id) { return get_job(job_id); }) |
           std::ranges::to<std::vector>();
  }

  JobRecord get_job(JobId job_id) override {
    ReplyReader reply =
        call_script("get_fields", job_id,
                    {"kind", "subject", "measure", "directory", "arguments", "state", "wish",
                     "workers", "rate", "hours", "cursor", "status", "started", "runs", "shared"});
    bool has_live_owner = reply.read_integer() != 0;
    int process_count = static_cast<int>(reply.read_integer());
    return {job_id,
            reply.read_text(),
            reply.read_text(),
            reply.read_text(),
            {reply.read_text(), decode_arguments(reply.read_text())},
            static_cast<JobState>(reply.read_integer()),
            static_cast<ControlRequest>(reply.read_integer()),
            {static_cast<int>(reply.read_integer()), reply.read_unsigned(),
             TimeWindow::parse(reply.read_text())},
            reply.read_text(),
            reply.read_text(),
            std::format("{:%F %T}",
                        std::chrono::sys_seconds(std::chrono::seconds(reply.read_integer()))),
            reply.read_integer(),
            has_live_owner,
            reply.read_integer() != 0,
            process_count};
  }

  JobTotals get_totals(JobId job_id) override {
    ReplyReader reply = read_job_fields(job_id, {"units", "units_done", "amount", "amount_done"});
    return {reply.read_unsigned(), reply.read_unsigned(), reply.read_unsigned(),
            reply.read_unsigned()};
  }

  std::vector<UnitRecord> list_open_units(JobId job_id, size_t max_count) override {
    std::vector<UnitRecord> units;
    ReplyReader reply = call_script("list_open_units", job_id,
                                    {format_integer(std::min<size_t>(max_count, INT32_MAX))});
    while (reply.has_next()) units.push_back(reply.read_unit_record());
    std::ranges::sort(units, {}, [](const UnitRecord& unit_record) {
      return std::tuple(-static_cast<int>(unit_record.state), unit_record.last_error.empty(),
                        unit_record.unit.id);
    });
    units.resize(std::min(units.size(), max_count));
    return units;
  }

  void for_each_done_unit(JobId job_id,
                          const std::function<void(const WorkUnit&)>& visitor) override {
    constexpr int64_t kPageSize = 500;
    for (int64_t first_index = 0;; first_index += kPageSize) {
      ReplyReader reply =
          call_script("list_done_units", job_id,
                      {format_integer(first_index), format_integer(first_index + kPageSize - 1)});
      if (!reply.has_next()) return;
      while (reply.has_next()) visitor(reply.read_unit_record().unit);
    }
  }

  void set_state(JobId job_id, JobState state) override {
    std::lock_guard lock(mutex_);
    auto batch_count = get_membership(job_id).batch_count;
    call_script("set_state", job_id,
                {format_integer(state), batch_count ? format_integer(*batch_count) : ""});
  }
  void set_status(JobId job_id, const std::string& status_message) override {
    call_script("set_fields", job_id, {"status", status_message});
  }
  void set_control_request(JobId job_id, ControlRequest control_request) override {
    call_script("set_fields", job_id, {"wish", format_integer(control_request)});
  }

  void update_limits(JobId job_id, const JobLimitsUpdate& update) override {
    StringList field_values;
    if (update.worker_count)
      field_values.insert(field_values.end(), {"workers", format_integer(*update.worker_count)});
    if (update.rate_limit)
      field_values.insert(field_values.end(), {"rate", format_integer(*update.rate_limit)});
    if (update.time_window)
      field_values.insert(field_values.end(), {"hours", update.time_window->to_string()});
    if (!field_values.empty()) call_script("set_fields", job_id, field_values);
  }

  void publish_topic(JobId job_id, const std::string& topic, const std::string& content) override {
    call_script("set_fields", job_id, {"post:" + topic, content});
  }

  std::string read_topic(JobId job_id, const std::string& topic) override {
    return read_job_fields(job_id, {"post:" + topic}).read_text();
  }

  void append_batch(JobId job_id, const UnitBatch& batch) override {
    std::lock_guard lock(mutex_);
    int64_t& batch_count = memberships_.at(job_id).batch_count.value();
    StringList script_arguments = {format_integer(batch_count), batch.cursor};
    for (const WorkUnit& unit : batch.units) {
      script_arguments.insert(script_arguments.end(), {unit.label, unit.payload,
                                                       format_integer(unit.size), unit.step_data});
    }
    call_script("append_batch", job_id, script_arguments);
    ++batch_count;
  }

  std::optional<WorkUnit> claim_unit(JobId job_id) override {
    std::lock_guard lock(mutex_);
    ReplyReader reply = call_script("claim_unit", job_id, get_held_unit_ids(job_id));
    if (!reply.has_next()) return std::nullopt;
    WorkUnit unit = reply.read_unit_record().unit;
    held_units_[unit.id] = {job_id, unit.lease_epoch};
    return unit;
  }

  bool update_unit(const WorkUnit& unit, UnitState state, const std::string& error_message,
                   milliseconds retry_delay) override {
    std::lock_guard lock(mutex_);
    auto held_unit = held_units_.find(unit.id);
    if (held_unit == held_units_.end() || held_unit->second.lease_epoch != unit.lease_epoch)
      return false;
    bool is_stored =
        call_script("update_unit", held_unit->second.job_id,
                    {format_integer(unit.id), format_integer(unit.lease_epoch),
                     format_integer(state), format_integer(retry_delay.count()), error_message,
                     unit.last_step, unit.step_data, format_integer(unit.failure_count)})
            .read_text() == "stored";
    if (!is_stored || (state != UnitState::kRunning && state != UnitState::kStaged))
      held_units_.erase(held_unit);
    return is_stored;
  }

 private:
  struct Membership {
    // Distinguishes the job from a later job that reuses its ID after Redis has lost its data.
    std::string incarnation_id;
    // The number of appended batches. It is set only if this process owns the job.
    std::optional<int64_t> batch_count;
  };
  struct HeldUnit {
    JobId job_id = 0;
    int64_t lease_epoch = 0;
  };

  Membership get_membership(JobId job_id) const {
    return memberships_.contains(job_id) ? memberships_.at(job_id) : Membership();
  }

  JobId register_membership(JobId job_id, Membership membership) {
    memberships_[job_id] = std::move(membership);
    if (heartbeat_thread_.joinable()) return job_id;
    heartbeat_thread_ = std::jthread([this](const std::stop_token& stop_token) {
      while (sleep_for(options_.lease_ttl / 10, stop_token)) send_for_each_job("record_heartbeat");
    });
    return job_id;
  }

  StringList get_held_unit_ids(JobId job_id) const {
    StringList unit_ids;
    for (const auto& [unit_id, held_unit] : held_units_) {
      if (held_unit.job_id == job_id) unit_ids.push_back(format_integer(unit_id));
    }
    return unit_ids;
  }

  void send_for_each_job(const std::string& action) {
    std::lock_guard lock(mutex_);
    for (const auto& [job_id, membership] : memberships_) {
      try {
        script_.run_script(build_script_arguments(action, job_id, get_held_unit_ids(job_id)));
      } catch (const Error&) {
        // The error is ignored here. The next journal call gets the same error and throws it to its
        // caller.
      }
    }
  }

  StringList build_script_arguments(const std::string& action, JobId job_id,
                                    const StringList& arguments) const {
    Membership membership = get_membership(job_id);
    StringList script_arguments = {format_integer(kJournalFormatVersion),
                                   session_id_,
                                   format_integer(options_.lease_ttl.count()),
                                   action,
                                   format_integer(job_id),
                                   membership.incarnation_id,
                                   format_integer(membership.batch_count.has_value())};
    script_arguments.append_range(arguments);
    return script_arguments;
  }

  // Runs the script, retrying for up to `reconnect_timeout` if the previous call succeeded. The
  // first call, and a call after a failed one, fail immediately if the server is unreachable.
  StringList run_with_retries(const StringList& script_arguments) {
    constexpr milliseconds kRetryInterval(100);
    const RetryPolicy policy{
        .timeout = should_retry_ ? options_.reconnect_timeout : milliseconds(0),
        .backoff = {kRetryInterval, kRetryInterval}};
    StringList reply_values;
    try {
      call_with_retries(policy, [&] { reply_values = script_.run_script(script_arguments); });
    } catch (const RetryableError& error) {
      should_retry_ = false;
      throw NonRetryableError("{}", error.what());
    }
    should_retry_ = true;
    return reply_values;
  }

  StringList execute_action(const std::string& action, JobId job_id, const StringList& arguments) {
    std::lock_guard lock(mutex_);
    StringList reply_values = run_with_retries(build_script_arguments(action, job_id, arguments));
    const std::string& status_code = reply_values.at(0);
    if (status_code == "format_mismatch")
      throw make_format_version_error(script_.get_display_name(), reply_values.at(1));
    if (status_code == "not_found") throw make_job_not_found_error(job_id);
    if (status_code == "not_shared")
      throw PreconditionError("job {} is of a kind that does not support remote workers", job_id);
    if (status_code == "ownership_lost")
      throw NonRetryableError(
          "lost ownership of job {0} to another shunt process; see `shunt jobs show {0}`", job_id);
    if (status_code == "data_lost") {
      throw NonRetryableError("journal {} has lost records of job {}; run the job's command again",
                              script_.get_display_name(), job_id);
    }
    return reply_values;
  }

  ReplyReader call_script(const std::string& action, JobId job_id,
                          const StringList& arguments = {}) {
    return ReplyReader(execute_action(action, job_id, arguments));
  }

  ReplyReader read_job_fields(JobId job_id, const StringList& field_names) {
    ReplyReader reply = call_script("get_fields", job_id, field_names);
    // The reply starts with `has_live_owner` and `process_count`, which are skipped.
    reply.read_text();
    reply.read_text();
    return reply;
  }

  const JournalOptions options_;
  const std::string session_id_ = generate_random_token();
  std::recursive_mutex mutex_;
  RedisScript script_;
  bool should_retry_ = false;
  std::map<JobId, Membership> memberships_;
  std::map<int64_t, HeldUnit> held_units_;
  std::jthread heartbeat_thread_;
};

}  // namespace

std::unique_ptr<Journal> open_redis_journal(const Url& url, const JournalOptions& options) {
  return std::make_unique<RedisJournal>(url, options);
}

}  // namespace shunt::job
