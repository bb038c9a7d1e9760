#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace shunt::job {

// The smallest part of a job that is scheduled and retried independently. The engine stores the
// strings in the journal without interpreting them, so they must not contain secrets.
struct WorkUnit {
  std::string label;      // Identifies the unit in status output and error messages.
  std::string payload;    // Describes the work, in a format that the job defines.
  uint64_t size = 0;      // The size is measured in JobDescriptor::size_unit.
  std::string step_data;  // Passes data to the next step. It is stored after each completed step.

  // The engine sets the remaining members.
  int64_t id = 0;
  std::string last_step;  // The name of the last completed step, or "" if there is none.
  int failure_count = 0;
  int64_t lease_epoch = 0;  // Each claim increments it, which fences off the previous lease holder.
};

// The result of one call of Job::plan_batch().
struct UnitBatch {
  // Specifies when the engine calls Job::plan_batch() again.
  enum class NextPlan {
    kWhenQueueIsLow,
    kAfterAllUnitsEnd,
    kNever,
  };
  std::vector<WorkUnit> units;
  std::string cursor;  // The journal stores the cursor and `units` in one transaction.
  NextPlan next_plan = NextPlan::kNever;
  // The estimated size of all later batches, which is included in the progress total.
  uint64_t unplanned_size = 0;
};

// The identity of a job, and the properties that determine how the engine schedules it.
struct JobDescriptor {
  // A command with the same `kind` and `job_key` as an unfinished job resumes that job.
  std::string kind;
  std::string job_key;
  std::string size_unit;  // The unit of all sizes: "bytes", "rows" or "documents".
  // If true, a resumed job discards the open units of the previous run and plans again from the
  // servers' state.
  bool replans_on_resume = false;
  // If `max_commit_units` is not 0, units that have completed all steps are staged for
  // Job::commit_units(). One commit contains at most that many units, and ends with the unit that
  // reaches `max_commit_size`.
  size_t max_commit_units = 0;
  uint64_t max_commit_size = UINT64_MAX / 2;
  // If true, remote workers may run the job's steps. They call only get_steps(), renew_locks() and
  // get_load_status(). A stalled worker may still be running a step while another repeats it. A
  // shared job must not use commit_units().
  bool is_shared = false;
  int default_worker_count = 2;  // The operator can override it with --workers.
};

}  // namespace shunt::job
