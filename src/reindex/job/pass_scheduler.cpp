#include "reindex/job/pass_scheduler.h"

#include <format>
#include <ranges>

#include "base/strings.h"
#include "reindex/job/cutover.h"
#include "reindex/job/preview.h"
#include "reindex/job/rejects.h"

namespace shunt::reindex {
namespace {

using Stage = ReindexCheckpoint::Stage;

constexpr int kMaxCatchUpsPerRun = 3;
constexpr int kMaxComparisonsPerRun = 2;

std::vector<std::string> get_target_names(const DocumentCounts& expected_counts) {
  return expected_counts.counts_by_target | std::views::keys | std::ranges::to<std::vector>();
}

}  // namespace

job::UnitBatch PassScheduler::plan_batch(const job::PlannerState& planner_state,
                                         job::JobContext& job_context) {
  using Next = job::UnitBatch::NextPlan;
  checkpoint_ = planner_state.cursor.empty()
                    ? ReindexCheckpoint()
                    : json::parse(planner_state.cursor).get<ReindexCheckpoint>();
  if (checkpoint_.stage == Stage::kNew) {
    initialize_job(job_context);
  } else if (checkpoint_.stage != Stage::kDone && !context_.state_index.is_owner()) {
    context_.state_index.check_ownership_not_lost();
    throw NonRetryableError(
        "state index {} no longer exists on {}, so another run has ended this job; abort the job "
        "in this journal",
        context_.state_index.get_name(), context_.destination_cluster.get_name());
  } else if (checkpoint_.stage == Stage::kVerified) {
    switch_aliases(job_context);
  } else if (checkpoint_.stage == Stage::kRunningPasses && checkpoint_.unplanned_names.empty()) {
    update_expected_counts(planner_state);
    schedule_next_step(job_context);
  }
  std::vector<job::WorkUnit> units = plan_next_units(context_, checkpoint_);
  return {std::move(units), json(checkpoint_).dump(),
          checkpoint_.stage == Stage::kDone     ? Next::kNever
          : checkpoint_.unplanned_names.empty() ? Next::kAfterAllUnitsEnd
                                                : Next::kWhenQueueIsLow};
}

job::JobSummary PassScheduler::get_summary() const {
  return {{checkpoint_.summary_text, checkpoint_.summary_json.dump()}, checkpoint_.incomplete_work};
}

void PassScheduler::initialize_job(job::JobContext& job_context) {
  const Options& options = context_.options;
  PreflightResult preflight = run_preflight(context_, false);
  for (const std::string& warning : preflight.warnings) job_context.log_message(warning);
  record_source_state(std::move(preflight.sources));
  if (!context_.state_index.is_owner())
    context_.set_start_time(context_.state_index.acquire_ownership(context_.get_start_time()));
  context_.provisioner.provision_resources(preflight.resources);

  checkpoint_.stage = Stage::kRunningPasses;
  if (options.data_patterns.empty()) {
    checkpoint_.stage = Stage::kDone;
    checkpoint_.summary_text = std::format(
        "{} created.\n", format_plural(preflight.resources_to_create.size(), "definition"));
    checkpoint_.summary_json = {{"made", preflight.resources_to_create.size()}};
  } else if (options.since_timestamp.empty()) {
    start_pass(PassKind::kCopy);
  } else {
    for (const Source& source : checkpoint_.sources)
      checkpoint_.previous_watermarks[source.name] = options.parse_since_timestamp();
    checkpoint_.has_source_changed = true;
    start_pass(PassKind::kCatchUp);
  }
}

void PassScheduler::update_expected_counts(const job::PlannerState& planner_state) {
  DocumentCounts pass_counts;
  planner_state.for_each_done_unit([&](const job::WorkUnit& unit) {
    const DocumentCounts unit_counts = json::parse(unit.step_data);
    if (unit_counts.pass_number == checkpoint_.unit_template.pass_number)
      pass_counts.merge(unit_counts);
  });
  last_change_count_ = pass_counts.change_count;
  DocumentCounts& expected_counts = checkpoint_.expected_counts;
  if (checkpoint_.unit_template.pass_kind == PassKind::kCopy ||
      checkpoint_.unit_template.pass_kind == PassKind::kCompare) {
    expected_counts = {.counts_by_target = expected_counts.counts_by_target};
    for (auto& [name, target_counts] : expected_counts.counts_by_target)
      target_counts.present_count = 0;
    checkpoint_.has_expected_counts = checkpoint_.are_counts_current = true;
    checkpoint_.is_fully_compared =
        checkpoint_.unit_template.pass_kind == PassKind::kCompare && pass_counts.change_count == 0;
  } else {
    // A document that this pass dropped may still have a copy from an earlier pass.
    checkpoint_.needs_full_comparison =
        checkpoint_.needs_full_comparison || pass_counts.dropped_count > 0;
    // If `expected_counts` is current, it already excludes the documents that a kDeleteMissing pass
    // deletes, so `count_delta` must not be applied.
    const bool applies_delta = checkpoint_.unit_template.pass_kind == PassKind::kCatchUp ||
                               !checkpoint_.are_counts_current;
    pass_counts = {.changed_id_count = pass_counts.changed_id_count,
                   .counts_by_target = pass_counts.counts_by_target};
    for (auto& [name, target_counts] : pass_counts.counts_by_target)
      pass_counts.written_count += target_counts.present_count =
          applies_delta ? target_counts.count_delta : 0;
  }
  expected_counts.merge(pass_counts);
  if (context_.get_scripts()->has_data_mutators()) return;
  // An empty source has no work unit, so its target is recorded here.
  for (const Source& source : checkpoint_.sources)
    expected_counts.counts_by_target[source.target_name].source_names.insert(source.name);
}

void PassScheduler::schedule_next_step(job::JobContext& job_context) {
  context_.provisioner.refresh_targets(get_target_names(checkpoint_.expected_counts));
  revert_overrides(context_.destination_cluster, context_.state_index, SettingsOverride::kBulkLoad);
  if (has_source_changed()) return start_source_sync(job_context);

  if (!checkpoint_.has_expected_counts && !context_.get_scripts()->has_data_mutators()) {
    checkpoint_.expected_counts = compute_expected_counts(context_, checkpoint_.sources);
    checkpoint_.has_expected_counts = checkpoint_.are_counts_current = true;
  }
  if (checkpoint_.scripts_digest != context_.get_scripts()->get_digest()) {
    job_context.log_message(
        "the scripts have changed since the job started, so a full comparison is required");
    checkpoint_.needs_full_comparison = checkpoint_.has_source_changed = true;
  }
  context_.provisioner.wait_for_replicas(get_target_names(checkpoint_.expected_counts),
                                         job_context.get_stop_token());
  const VerificationResult verification =
      verify_copy(context_, checkpoint_.sources, checkpoint_.expected_counts);
  if (verification.has_passed() && checkpoint_.has_expected_counts &&
      !checkpoint_.needs_full_comparison &&
      (checkpoint_.is_fully_compared || !context_.options.verify_all_documents)) {
    return finish_verification(verification);
  }
  start_repair(verification, job_context);
}

bool PassScheduler::has_source_changed() {
  const std::vector<Source> sources = list_sources();
  const std::string fingerprint = read_index_stats(context_.source_cluster, sources).fingerprint;
  if (!fingerprint.empty()) return fingerprint != checkpoint_.source_fingerprint;
  // Without index statistics, the source counts as unchanged only after a kCatchUp pass that made
  // no changes.
  if (!std::ranges::equal(sources, checkpoint_.sources, {}, &Source::name, &Source::name))
    return true;
  return !context_.options.timestamp_field.empty() &&
         (!has_recorded_source_ || checkpoint_.unit_template.pass_kind == PassKind::kCopy ||
          (checkpoint_.unit_template.pass_kind == PassKind::kCatchUp && last_change_count_ > 0));
}

void PassScheduler::start_source_sync(job::JobContext& job_context) {
  const bool is_catch_up_enabled = !context_.options.timestamp_field.empty();
  if (is_catch_up_enabled && started_pass_counts_[PassKind::kCatchUp] >= kMaxCatchUpsPerRun) {
    throw NonRetryableError(
        "the source is still being written to after {} catch-up passes; stop its writers and run "
        "the same command again to copy only the remaining changes",
        kMaxCatchUpsPerRun);
  }
  if (!is_catch_up_enabled && has_recorded_source_) {
    throw NonRetryableError(
        "the source was written to while it was read, so the copy may be missing those changes; "
        "run the command again with --catch-up FIELD to copy only the changes, or without it to "
        "compare all documents");
  }
  job_context.log_message("the source has changed since the last pass started");
  const auto scripts = context_.get_scripts();
  SourceInspector inspector = context_.make_inspector(*scripts);
  std::vector<Source> sources = inspector.list_sources();
  // Indices that were added to the source since the last pass need targets.
  context_.provisioner.provision_resources(inspector.list_resources(sources));
  checkpoint_.previous_watermarks = checkpoint_.watermarks;
  checkpoint_.needs_full_comparison =
      checkpoint_.needs_full_comparison || checkpoint_.scripts_digest != scripts->get_digest();
  record_source_state(std::move(sources));
  checkpoint_.has_source_changed = true;
  checkpoint_.are_counts_current = checkpoint_.is_fully_compared = false;
  start_pass(is_catch_up_enabled ? PassKind::kCatchUp : PassKind::kCompare);
}

// A count mismatch can have a harmless cause, such as a retried unit. The default repair is
// therefore a kCompare pass, which recomputes `expected_counts` exactly.
void PassScheduler::start_repair(const VerificationResult& verification,
                                 job::JobContext& job_context) {
  const bool has_compared_all =
      checkpoint_.is_fully_compared && started_pass_counts_[PassKind::kCompare] > 0;
  const bool has_extra_documents =
      !verification.extra_counts.empty() ||
      (verification.unaccounted_count < 0 && !checkpoint_.are_counts_current);
  if (context_.options.delete_missing && has_extra_documents && checkpoint_.has_expected_counts &&
      !checkpoint_.needs_full_comparison &&
      checkpoint_.unit_template.pass_kind != PassKind::kDeleteMissing &&
      started_pass_counts_[PassKind::kDeleteMissing] < kMaxComparisonsPerRun + kMaxCatchUpsPerRun) {
    if (checkpoint_.expected_counts.changed_id_count > 0) {
      throw NonRetryableError(
          "--delete-missing matches documents by id, but a mutator changed the id of {}; remove "
          "the flag or the mutator",
          format_plural(checkpoint_.expected_counts.changed_id_count, "document"));
    }
    return start_pass(PassKind::kDeleteMissing);
  }
  if (has_compared_all && checkpoint_.unit_template.detects_duplicates &&
      verification.unaccounted_count == 0 && verification.extra_counts.empty() &&
      !verification.sample_mismatch) {
    // Every source document has a copy, so the count is low because identical documents share an
    // id.
    return finish_verification(verification);
  }
  const bool is_unrepairable = has_compared_all && (verification.missing_counts.empty() ||
                                                    checkpoint_.unit_template.detects_duplicates);
  if (is_unrepairable || started_pass_counts_[PassKind::kCompare] >= kMaxComparisonsPerRun) {
    throw NonRetryableError("the copy does not match the source: {}{}",
                            verification.has_passed()
                                ? "documents still differ after being rewritten"
                                : verification.format_discrepancies(),
                            verification.extra_counts.empty()
                                ? ""
                                : "; pass --delete-missing to delete the extra documents");
  }
  if (!verification.has_passed())
    job_context.log_message(verification.format_discrepancies() + "; comparing all documents");
  start_pass(PassKind::kCompare);
  checkpoint_.unit_template.detects_duplicates = !verification.missing_counts.empty();
}

void PassScheduler::finish_verification(const VerificationResult& verification) {
  const DocumentCounts& expected_counts = checkpoint_.expected_counts;
  std::vector<std::string> incomplete_work;
  const auto rejects_path =
      verification.rejected_count > 0 ? export_rejected_documents(context_) : std::nullopt;
  if (rejects_path) {
    incomplete_work.push_back(std::format("{} rejected; see {}",
                                          format_plural(verification.rejected_count, "document"),
                                          *rejects_path));
  }
  if (!verification.missing_counts.empty()) {
    incomplete_work.push_back("a mutator assigns the same id to identical documents: " +
                              verification.format_discrepancies());
  }
  const bool has_aliases_to_switch = !context_.options.aliases_to_switch.empty();
  if (has_aliases_to_switch && !incomplete_work.empty())
    incomplete_work.emplace_back("so no alias has been switched");
  checkpoint_.incomplete_work = join_strings(incomplete_work, "; ");
  checkpoint_.stage =
      has_aliases_to_switch && incomplete_work.empty() ? Stage::kVerified : Stage::kDone;
  checkpoint_.summary_text = std::format(
      "{} written, {} dropped, {} rejected. Compared the counts and {}.\n",
      format_plural(expected_counts.written_count, "document"),
      format_count(expected_counts.dropped_count), format_count(verification.rejected_count),
      checkpoint_.is_fully_compared ? "every document"
                                    : "a sample of " + format_count(verification.sampled_count));
  checkpoint_.summary_json = {
      {"source_documents", verification.source_document_count},
      {"written", expected_counts.written_count},
      {"dropped", expected_counts.dropped_count},
      {"rejected", verification.rejected_count},
      {"rejects_file", rejects_path.value_or("")},
      {"compared", checkpoint_.is_fully_compared ? verification.source_document_count
                                                 : verification.sampled_count}};
}

// This step uses `checkpoint_.sources` instead of resolving the -d patterns again, because they may
// name the alias that is being switched.
void PassScheduler::switch_aliases(job::JobContext& job_context) {
  auto has_fingerprint_changed = [&] {
    return read_index_stats(context_.source_cluster, checkpoint_.sources).fingerprint !=
           checkpoint_.source_fingerprint;
  };
  const json actions =
      build_alias_actions(context_, checkpoint_.sources, checkpoint_.expected_counts);
  if (!actions.empty()) {
    if (has_fingerprint_changed()) {
      checkpoint_.stage = Stage::kRunningPasses;
      return start_source_sync(job_context);
    }
    revert_overrides(context_.destination_cluster, context_.state_index,
                     SettingsOverride::kNoFinalPipeline);
    context_.destination_cluster.request_json("POST", "/_aliases", {{"actions", actions}}, {404});
    if (!build_alias_actions(context_, checkpoint_.sources, checkpoint_.expected_counts).empty()) {
      throw NonRetryableError(
          "the alias update for {} did not take effect on {}; run the same command again",
          join_strings(context_.options.aliases_to_switch, ", "),
          context_.destination_cluster.get_name());
    }
  }
  checkpoint_.stage = Stage::kDone;
  checkpoint_.summary_text +=
      std::format("Switched {}.\n", join_strings(context_.options.aliases_to_switch, ", "));
  if (has_fingerprint_changed()) {
    checkpoint_.incomplete_work =
        "the source was written to after the last verification, so the copy may be missing those "
        "changes";
  }
}

std::vector<Source> PassScheduler::list_sources() {
  const auto scripts = context_.get_scripts();
  return context_.make_inspector(*scripts).list_sources();
}

// The fingerprint and the watermarks are read before the refresh. Any write that the next pass does
// not see therefore changes the fingerprint and has a timestamp at or above the watermark.
void PassScheduler::record_source_state(std::vector<Source> sources) {
  checkpoint_.sources = std::move(sources);
  IndexStats stats = read_index_stats(context_.source_cluster, checkpoint_.sources);
  checkpoint_.source_fingerprint = std::move(stats.fingerprint);
  checkpoint_.bytes_per_document = std::move(stats.bytes_per_document);
  checkpoint_.watermarks = read_watermarks(context_, checkpoint_.sources);
  refresh_sources(context_.source_cluster, checkpoint_.sources);
  checkpoint_.scripts_digest = context_.get_scripts()->get_digest();
  has_recorded_source_ = true;
}

void PassScheduler::start_pass(PassKind pass_kind) {
  const bool is_full_pass = pass_kind == PassKind::kCopy || pass_kind == PassKind::kCompare;
  if (is_full_pass) context_.state_index.clear_entries("rejected");
  if (is_full_pass) checkpoint_.scripts_digest = context_.get_scripts()->get_digest();
  checkpoint_.needs_full_comparison = checkpoint_.needs_full_comparison && !is_full_pass;
  // If a mutator changes ids, a conflicting target document cannot be traced to its source
  // document. It is then treated as outdated only if the source has changed.
  const bool may_be_outdated =
      pass_kind != PassKind::kCopy &&
      (checkpoint_.expected_counts.changed_id_count == 0 || checkpoint_.has_source_changed);
  checkpoint_.unit_template = {
      .pass_number = checkpoint_.unit_template.pass_number + 1,
      .pass_kind = pass_kind,
      .may_replace = may_be_outdated ||
                     context_.options.existing_policy == Options::ExistingPolicy::kOverwrite,
      .start_time_ms = context_.get_start_time(),
      .scripts_digest = context_.get_scripts()->get_digest()};
  if (pass_kind == PassKind::kDeleteMissing) {
    checkpoint_.unplanned_names = get_target_names(checkpoint_.expected_counts);
  } else {
    for (const Source& source : checkpoint_.sources)
      checkpoint_.unplanned_names.push_back(source.name);
    std::ranges::reverse(checkpoint_.unplanned_names);
  }
  ++started_pass_counts_[pass_kind];
}

}  // namespace shunt::reindex
