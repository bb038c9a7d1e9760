#pragma once

#include "job/engine/job.h"
#include "reindex/state/state_index.h"

namespace shunt::reindex {

// A temporary change to the settings of an index that the job created. The original values are
// stored in the StateIndex first, so that any later run can restore them.
enum class SettingsOverride {
  kBulkLoad,         // Disables refreshes and replicas.
  kNoFinalPipeline,  // Disables the final pipeline, which would process the documents a second
                     // time.
};

// Applies `override_kind` to `index`, whose current flattened settings are `settings`. If the
// unit's lease is lost, it reverts the override unless the job's owner will, and throws
// LeaseLostError.
void apply_override(const Cluster& cluster, StateIndex& state_index, SettingsOverride override_kind,
                    const std::string& index, const json& settings, job::JobContext& job_context);
// Restores the original settings of all indices for which `state_index` records `override_kind`.
void revert_overrides(const Cluster& cluster, StateIndex& state_index,
                      SettingsOverride override_kind);

inline bool has_final_pipeline(const json& settings) {
  return settings.value("index.final_pipeline", "_none") != "_none";
}

}  // namespace shunt::reindex
