#pragma once

#include "reindex/job/reindex_context.h"
#include "reindex/model/unit_spec.h"

namespace shunt::reindex {

// The result of comparing both clusters with the job's expected document counts.
struct VerificationResult {
  int64_t source_document_count = 0;
  int64_t rejected_count = 0;
  // The number of source documents that were not written, dropped or rejected.
  int64_t unaccounted_count = 0;
  // The number of documents above the expected count, by target name.
  std::map<std::string, int64_t> extra_counts;
  // The number of documents below the expected count, by target name.
  std::map<std::string, int64_t> missing_counts;
  uint64_t sampled_count = 0;
  // Describes a sampled document whose copy is missing or different, if there is one.
  std::optional<std::string> sample_mismatch;

  bool has_passed() const {
    return unaccounted_count == 0 && extra_counts.empty() && missing_counts.empty() &&
           !sample_mismatch;
  }
  std::string format_discrepancies() const;
};

// Compares the document counts of both clusters with `expected_counts`, and compares the content of
// a random sample. Throws NonRetryableError if a target has been deleted or recreated.
VerificationResult verify_copy(ReindexContext& context, const std::vector<Source>& sources,
                               const DocumentCounts& expected_counts);

// Returns the counts that a complete copy of `sources` has. The job must have no data mutators.
DocumentCounts compute_expected_counts(ReindexContext& context, const std::vector<Source>& sources);

}  // namespace shunt::reindex
