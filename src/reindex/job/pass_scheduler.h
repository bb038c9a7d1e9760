#pragma once

#include "base/json.h"
#include "job/engine/job.h"
#include "reindex/job/verification.h"
#include "reindex/job/watermark.h"
#include "reindex/model/reindex_checkpoint.h"

namespace shunt::reindex {

// Schedules the passes of a job until the destination is verified to match the source. Each call to
// plan_batch() loads the ReindexCheckpoint from the journal's cursor, so it is safe to repeat.
class PassScheduler {
 public:
  explicit PassScheduler(ReindexContext& context) : context_(context) {}

  job::UnitBatch plan_batch(const job::PlannerState& planner_state, job::JobContext& job_context);
  job::JobSummary get_summary() const;

 private:
  void initialize_job(job::JobContext& job_context);
  void update_expected_counts(const job::PlannerState& planner_state);
  void schedule_next_step(job::JobContext& job_context);
  bool has_source_changed();
  void start_source_sync(job::JobContext& job_context);
  void start_repair(const VerificationResult& verification, job::JobContext& job_context);
  void finish_verification(const VerificationResult& verification);
  void switch_aliases(job::JobContext& job_context);

  std::vector<Source> list_sources();
  void record_source_state(std::vector<Source> sources);
  void start_pass(PassKind pass_kind);

  ReindexContext& context_;
  ReindexCheckpoint checkpoint_;
  int64_t last_change_count_ = 0;
  // These members are not persisted, so the pass limits apply to each run separately.
  bool has_recorded_source_ = false;
  std::map<PassKind, int> started_pass_counts_;
};

// Removes a batch of names from `checkpoint.unplanned_names`, and returns their work units.
std::vector<job::WorkUnit> plan_next_units(ReindexContext& context, ReindexCheckpoint& checkpoint);

}  // namespace shunt::reindex
