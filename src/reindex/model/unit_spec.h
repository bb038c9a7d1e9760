#pragma once

#include <set>

#include "base/json.h"
#include "reindex/model/document_query.h"
#include "reindex/model/source.h"

namespace shunt::reindex {

enum class PassKind {
  // Creates each document, and compares only the documents whose ids already exist in the target.
  kCopy,
  // Compares the documents whose timestamp is at or above the watermark, and repairs differences.
  kCatchUp,
  // Compares all documents, and repairs differences.
  kCompare,
  // Deletes the target documents that exist in no source.
  kDeleteMissing,
};

// The specification of one work unit. A worker receives no other planning state of the job.
struct UnitSpec {
  int pass_number = 0;  // The sequence number of the unit's pass within the job.
  PassKind pass_kind = PassKind::kCopy;
  Source source;
  // The documents to process: target documents in a kDeleteMissing pass, otherwise source
  // documents.
  DocumentQuery document_query;
  // The sources whose documents may be written to the same targets as this unit's documents.
  std::vector<Source> origin_sources;
  // True if a target document that differs from its source document may be replaced as outdated.
  bool may_replace = false;
  // True if the unit checks for identical source documents that map to the same target id.
  bool detects_duplicates = false;
  // True if the source is large enough to benefit from SettingsOverride::kBulkLoad.
  bool uses_bulk_load_settings = false;
  int64_t start_time_ms = 0;
  // The ScriptRunner::get_digest() value of the process that planned the unit.
  std::string scripts_digest;
};
constexpr auto get_json_fields(std::type_identity<UnitSpec>) {
  return std::tuple{JsonField{"round", &UnitSpec::pass_number},
                    JsonField{"pass", &UnitSpec::pass_kind},
                    JsonField{"source", &UnitSpec::source},
                    JsonField{"selection", &UnitSpec::document_query},
                    JsonField{"origins", &UnitSpec::origin_sources},
                    JsonField{"replaces", &UnitSpec::may_replace},
                    JsonField{"seeks_twins", &UnitSpec::detects_duplicates},
                    JsonField{"loading", &UnitSpec::uses_bulk_load_settings},
                    JsonField{"clock", &UnitSpec::start_time_ms},
                    JsonField{"scripts", &UnitSpec::scripts_digest}};
}

struct TargetCounts {
  // The number of processed source documents that have a copy in the target.
  int64_t present_count = 0;
  // The number of created documents minus the number of deleted documents.
  int64_t count_delta = 0;
  std::string uuid;
  std::set<std::string> source_names;
};
constexpr auto get_json_fields(std::type_identity<TargetCounts>) {
  return std::tuple{JsonField{"present", &TargetCounts::present_count},
                    JsonField{"change", &TargetCounts::count_delta},
                    JsonField{"uuid", &TargetCounts::uuid},
                    JsonField{"sources", &TargetCounts::source_names}};
}

// Counts the documents of one or more work units by outcome.
struct DocumentCounts {
  int pass_number = 0;
  // The number of documents that exist at the destination, including those of earlier attempts.
  int64_t written_count = 0;
  int64_t dropped_count = 0;
  int64_t rejected_count = 0;
  int64_t change_count = 0;      // The number of create, replace and delete operations.
  int64_t changed_id_count = 0;  // The number of documents whose id a mutator changed.
  std::map<std::string, TargetCounts> counts_by_target;

  void merge(const DocumentCounts& other);
};
constexpr auto get_json_fields(std::type_identity<DocumentCounts>) {
  return std::tuple{JsonField{"round", &DocumentCounts::pass_number},
                    JsonField{"written", &DocumentCounts::written_count},
                    JsonField{"dropped", &DocumentCounts::dropped_count},
                    JsonField{"rejected", &DocumentCounts::rejected_count},
                    JsonField{"changes", &DocumentCounts::change_count},
                    JsonField{"new_ids", &DocumentCounts::changed_id_count},
                    JsonField{"targets", &DocumentCounts::counts_by_target}};
}

inline void DocumentCounts::merge(const DocumentCounts& other) {
  written_count += other.written_count;
  dropped_count += other.dropped_count;
  rejected_count += other.rejected_count;
  change_count += other.change_count;
  changed_id_count += other.changed_id_count;
  for (const auto& [name, other_counts] : other.counts_by_target) {
    TargetCounts& target_counts = counts_by_target[name];
    target_counts.present_count += other_counts.present_count;
    target_counts.count_delta += other_counts.count_delta;
    if (target_counts.uuid.empty()) target_counts.uuid = other_counts.uuid;
    target_counts.source_names.insert(other_counts.source_names.begin(),
                                      other_counts.source_names.end());
  }
}

}  // namespace shunt::reindex
