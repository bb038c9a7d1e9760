#include "reindex/job/reindex_job.h"

#include "reindex/job/document_copier.h"
#include "reindex/job/pass_scheduler.h"
#include "reindex/job/preview.h"
#include "reindex/job/rejects.h"

namespace shunt::reindex {
namespace {

constexpr int kDefaultWorkerCount = 4;

class ReindexJob final : public job::Job {
 public:
  explicit ReindexJob(Options options) : context_(std::move(options)) {}

  job::JobDescriptor get_descriptor() const override {
    return {.kind = "reindex",
            .job_key = context_.job_key,
            .size_unit = "documents",
            .is_shared = true,
            .default_worker_count = kDefaultWorkerCount};
  }

  job::JobReport preview_plan() override { return describe_plan(context_); }

  void open(job::JobContext& /*job_context*/) override {
    is_owner_ = true;
    if (context_.state_index.exists())
      context_.set_start_time(context_.state_index.acquire_ownership(context_.get_start_time()));
  }

  job::UnitBatch plan_batch(const job::PlannerState& planner_state,
                            job::JobContext& job_context) override {
    try {
      return scheduler_.plan_batch(planner_state, job_context);
    } catch (const PreconditionError& error) {
      if (!context_.state_index.is_owner()) throw;
      // PreconditionError would imply that nothing was modified, but the state index exists.
      throw NonRetryableError("{}", error.what());
    }
  }

  std::vector<job::JobStep> get_steps() override {
    return {{"move", [this](job::WorkUnit& unit, job::JobContext& job_context) {
               try {
                 unit.step_data = json(run_unit(unit, job_context)).dump();
               } catch (const PreconditionError& error) {
                 throw NonRetryableError("{}", error.what());
               } catch (const job::LeaseLostError&) {
                 context_.state_index.delete_if_orphaned();
                 throw;
               } catch (const IndexNotFoundError& error) {
                 // PassScheduler detects the deleted index when the pass ends.
                 throw job::ObsoleteUnitError("{}", error.what());
               }
             }}};
  }

  void renew_locks() override { context_.state_index.renew_ownership(); }

  job::LoadStatus get_load_status() override {
    for (const Cluster* cluster : {&context_.source_cluster, &context_.destination_cluster})
      cluster->send_request({"GET", "/"});
    job::LoadStatus load_status;
    for (auto [size_controller, cluster] :
         {std::pair(&context_.source_reader.get_size_controller(), &context_.source_cluster),
          std::pair(&context_.destination_reader.get_size_controller(),
                    &context_.destination_cluster),
          std::pair(&context_.writer.get_size_controller(), &context_.destination_cluster)}) {
      if (const auto slowdown_reason = size_controller->consume_slowdown_reason()) {
        load_status = {job::LoadStatus::Level::kSlowDown,
                       cluster->get_name() + " " + *slowdown_reason};
      }
    }
    return load_status;
  }

  void close(CloseReason end_state, job::JobContext& job_context) override {
    StateIndex& state_index = context_.state_index;
    if (end_state == CloseReason::kSuspended) state_index.renew_ownership();
    if (!state_index.is_owner()) return;
    for (SettingsOverride override_kind :
         {SettingsOverride::kBulkLoad, SettingsOverride::kNoFinalPipeline})
      revert_overrides(context_.destination_cluster, state_index, override_kind);
    if (end_state != CloseReason::kDone) {
      if (const auto rejects_path = export_rejected_documents(context_)) {
        job_context.log_message("the documents rejected so far were written to " + *rejects_path);
      }
    }
    end_state == CloseReason::kSuspended ? state_index.release_ownership()
                                         : state_index.delete_index();
  }

  job::JobSummary get_summary() const override { return scheduler_.get_summary(); }

 private:
  DocumentCounts run_unit(const job::WorkUnit& unit, job::JobContext& job_context) {
    const UnitSpec unit_spec = json::parse(unit.payload);
    if (is_owner_ && !context_.state_index.is_owner()) {
      context_.state_index.check_ownership_not_lost();
      throw job::ObsoleteUnitError("another run has ended this job and deleted state index {}",
                                   context_.state_index.get_name());
    }
    context_.set_start_time(unit_spec.start_time_ms);
    // Only remote workers check the digest. The owner's scripts may have been fixed between two
    // runs, in which case PassScheduler schedules a full comparison.
    if (!is_owner_ && unit_spec.scripts_digest != context_.get_scripts()->get_digest()) {
      throw NonRetryableError(
          "the scripts on this machine differ from those that the job was planned with (digest {}, "
          "expected {}); copy the same script files to this machine",
          context_.get_scripts()->get_digest(), unit_spec.scripts_digest);
    }
    if (unit_spec.pass_kind == PassKind::kDeleteMissing)
      return delete_missing_documents(context_, unit_spec, job_context);
    return copy_documents(context_, unit_spec, unit.lease_epoch > 1, job_context);
  }

  ReindexContext context_;
  PassScheduler scheduler_{context_};
  bool is_owner_ = false;
};

}  // namespace

std::unique_ptr<job::Job> make_reindex_job(Options options) {
  return std::make_unique<ReindexJob>(std::move(options));
}

}  // namespace shunt::reindex
