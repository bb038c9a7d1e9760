#pragma once

#include "reindex/model/unit_spec.h"

namespace shunt::reindex {

// The planning state of a reindex job. The journal stores it as JSON in the job's cursor.
struct ReindexCheckpoint {
  enum class Stage { kNew, kRunningPasses, kVerified, kDone };
  Stage stage = Stage::kNew;

  // The state of the source, recorded immediately before the last pass that read the source.
  std::vector<Source> sources;
  std::string source_fingerprint;
  std::map<std::string, uint64_t> bytes_per_document;
  std::map<std::string, json> watermarks;
  std::string scripts_digest;

  // The state of the current pass.
  UnitSpec unit_template;  // The fields that all units of the pass share.
  // The names that have no units yet, in reverse planning order. They are target names in a
  // kDeleteMissing pass, and source names otherwise.
  std::vector<std::string> unplanned_names;
  // The lower timestamp bound of a kCatchUp pass, by source name.
  std::map<std::string, json> previous_watermarks;

  // The document counts that the destination is expected to have.
  DocumentCounts expected_counts;
  // True if `expected_counts` covers every source document.
  bool has_expected_counts = false;
  // True if the source has not changed since `expected_counts` was last computed in full.
  bool are_counts_current = false;
  // True if matching counts are not sufficient to verify the copy, so a kCompare pass must run.
  bool needs_full_comparison = false;
  // True if the source has changed at any time since the job started.
  bool has_source_changed = false;
  // True if the last full pass was a kCompare pass that found no document to repair.
  bool is_fully_compared = false;

  // The job's final report, which is set when verification finishes.
  std::string summary_text;
  json summary_json;
  std::string incomplete_work;
};
constexpr auto get_json_fields(std::type_identity<ReindexCheckpoint>) {
  return std::tuple{JsonField{"stage", &ReindexCheckpoint::stage},
                    JsonField{"sources", &ReindexCheckpoint::sources},
                    JsonField{"fingerprint", &ReindexCheckpoint::source_fingerprint},
                    JsonField{"document_bytes", &ReindexCheckpoint::bytes_per_document},
                    JsonField{"watermarks", &ReindexCheckpoint::watermarks},
                    JsonField{"scripts", &ReindexCheckpoint::scripts_digest},
                    JsonField{"work", &ReindexCheckpoint::unit_template},
                    JsonField{"to_plan", &ReindexCheckpoint::unplanned_names},
                    JsonField{"since", &ReindexCheckpoint::previous_watermarks},
                    JsonField{"books", &ReindexCheckpoint::expected_counts},
                    JsonField{"books_known", &ReindexCheckpoint::has_expected_counts},
                    JsonField{"books_current", &ReindexCheckpoint::are_counts_current},
                    JsonField{"must_compare", &ReindexCheckpoint::needs_full_comparison},
                    JsonField{"source_changed", &ReindexCheckpoint::has_source_changed},
                    JsonField{"proven", &ReindexCheckpoint::is_fully_compared},
                    JsonField{"summary", &ReindexCheckpoint::summary_text},
                    JsonField{"figures", &ReindexCheckpoint::summary_json},
                    JsonField{"shortfall", &ReindexCheckpoint::incomplete_work}};
}

}  // namespace shunt::reindex
