#pragma once

#include <nlohmann/json.hpp>

#include "job/journal/journal.h"

// These functions inspect and control a job from another process, for `shunt jobs` and the web UI.
namespace shunt::job {

// Returns "running", "paused", "aborting", "stopped", "failed", "done" or "aborted".
std::string get_state_name(const JobRecord& job_record);

// Returns the job's state, limits and progress as a JSON object. docs/ui.md lists the fields.
nlohmann::json describe_job(Journal& journal, const JobRecord& job_record);
// Returns the fields of describe_job() plus the shard sizes, throughput history, log and first open
// units.
nlohmann::json describe_job_in_detail(Journal& journal, const JobRecord& job_record);

// Blocks until the job's owner publishes a new progress snapshot or its lease expires. In Redis,
// `has_live_owner` remains true after a crash until the lease expires.
void wait_for_owner_heartbeat(Journal& journal, JobId job_id);

// These functions throw PreconditionError if the job has finished. pause_job() and unpause_job()
// also throw it if the job has no live owner or is being aborted.
JobRecord get_unfinished_job(Journal& journal, JobId job_id);
void pause_job(Journal& journal, JobId job_id);
void unpause_job(Journal& journal, JobId job_id);
void update_job_limits(Journal& journal, JobId job_id, const JobLimitsUpdate& update);

}  // namespace shunt::job
