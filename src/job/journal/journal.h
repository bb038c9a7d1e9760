#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/wait.h"
#include "job/journal/job_limits.h"
#include "job/journal/work_unit.h"

namespace shunt::job {

using JobId = int64_t;

// The numeric values of these three enums are stored in the journal and must not change.
enum class JobState { kUnfinished = 0, kDone = 1, kAborted = 2 };
enum class ControlRequest { kRun = 0, kPause = 1, kAbort = 2 };
enum class UnitState { kQueued = 0, kRunning = 1, kStaged = 2, kDone = 3, kObsolete = 4 };

// The command line that restarts a job. Passwords are removed from `arguments`.
struct Invocation {
  std::string working_directory;
  std::vector<std::string> arguments;
};

struct JobRecord {
  JobId id = 0;
  std::string kind;
  std::string job_key;
  std::string size_unit;
  Invocation invocation;
  JobState state = JobState::kUnfinished;
  ControlRequest control_request = ControlRequest::kRun;
  JobLimits limits;
  std::string cursor;
  std::string status_message;  // The last run's error, or its JobSummary::incomplete_work.
  std::string start_time;      // The format is "YYYY-MM-DD hh:mm:ss", in UTC.
  int64_t run_count = 0;
  bool has_live_owner = false;
  bool is_shared = false;
  int process_count = 0;  // Counts the live owner and the live remote workers.
};

// The unit counts and sizes of a job, excluding obsolete units.
struct JobTotals {
  uint64_t unit_count = 0;
  uint64_t done_unit_count = 0;
  uint64_t total_size = 0;
  uint64_t done_size = 0;
};

struct UnitRecord {
  WorkUnit unit;
  UnitState state = UnitState::kQueued;
  std::string last_error;
};

// Persistent storage for jobs. It also serves as each job's work queue, and delivers the operator's
// requests to a running job. It is thread-safe and may be shared between processes. Each call is
// one transaction, and throws NonRetryableError on a storage error.
class Journal {
 public:
  virtual ~Journal() = default;

  // Finds or creates the unfinished job with the `kind` and `job_key` of `descriptor`, and makes
  // this object its owner until destruction. Open units of a previous owner are requeued, or marked
  // obsolete if `replans_on_resume` is set. Throws PreconditionError if the job has a live owner.
  virtual JobId acquire_job(const JobDescriptor& descriptor, const Invocation& invocation) = 0;
  virtual void delete_job(JobId job_id) = 0;
  // Registers this object as a remote worker, which can claim the job's units while the job has a
  // live owner. Throws PreconditionError if the job or the journal cannot be shared.
  virtual void join_job(JobId job_id) = 0;

  // Returns the `newest_count` newest jobs and all unfinished jobs, in ascending order of ID.
  virtual std::vector<JobRecord> list_recent_jobs(int newest_count) = 0;
  std::vector<JobRecord> list_jobs() { return list_recent_jobs(INT32_MAX); }
  // Throws PreconditionError if `job_id` does not exist.
  virtual JobRecord get_job(JobId job_id) = 0;
  virtual JobTotals get_totals(JobId job_id) = 0;
  virtual std::vector<UnitRecord> list_open_units(JobId job_id, size_t max_count) = 0;
  virtual void for_each_done_unit(JobId job_id,
                                  const std::function<void(const WorkUnit&)>& visitor) = 0;

  virtual void set_state(JobId job_id, JobState state) = 0;
  virtual void set_status(JobId job_id, const std::string& status_message) = 0;
  virtual void set_control_request(JobId job_id, ControlRequest control_request) = 0;
  virtual void update_limits(JobId job_id, const JobLimitsUpdate& update) = 0;

  // Each job has named topics, which store status data for monitoring. publish_topic() replaces the
  // content of `topic`. read_topic() returns "" if `topic` was never published.
  virtual void publish_topic(JobId job_id, const std::string& topic,
                             const std::string& content) = 0;
  virtual std::string read_topic(JobId job_id, const std::string& topic) = 0;

  virtual void append_batch(JobId job_id, const UnitBatch& batch) = 0;
  // Claims the unit at the head of the queue under a new lease. Returns nullopt if no unit is due.
  virtual std::optional<WorkUnit> claim_unit(JobId job_id) = 0;
  // Stores `state` and the `last_step`, `step_data` and `failure_count` of `unit`. Returns false
  // and stores nothing if `unit.lease_epoch` is stale. A requeued unit moves to the tail of the
  // queue and cannot be claimed until `retry_delay` has elapsed.
  virtual bool update_unit(const WorkUnit& unit, UnitState state,
                           const std::string& error_message = {},
                           milliseconds retry_delay = {}) = 0;
};

// These options apply only to the Redis journal.
struct JournalOptions {
  // The password is used if the URL does not contain one.
  std::optional<std::string> password;
  // A process that sends no heartbeat for `lease_ttl` is considered dead.
  milliseconds lease_ttl = std::chrono::seconds(10);
  // A call is retried for up to `reconnect_timeout` while the server is unreachable.
  milliseconds reconnect_timeout = std::chrono::minutes(1);
};

// Opens the journal at `location`, which is a redis:// URL or the path of an SQLite file. An empty
// `location` defaults to SHUNT_JOURNAL, and then to a file in the XDG state directory.
std::unique_ptr<Journal> open_journal(const std::string& location,
                                      const JournalOptions& options = {});

// Returns the Redis URL that chillastic's REDIS_HOST and REDIS_PORT specify, or "" if REDIS_HOST is
// unset or SHUNT_JOURNAL is set. Other applications also set these variables, so only the commands
// that replace chillastic use them.
std::string get_redis_url_from_environment();

// Returns `location` as an absolute path, or as a URL without its password.
std::string get_journal_display_name(const std::string& location);

}  // namespace shunt::job
