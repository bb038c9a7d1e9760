#pragma once

#include "job/engine/job.h"
#include "reindex/job/reindex_context.h"

namespace shunt::reindex {

// The result of the inspection and validation that precede the job's first write.
struct PreflightResult {
  struct MutationExample {
    Document mutated_document;  // Its `source_json` view is dangling; use `result_json` instead.
    std::string original_json;
    std::string result_json;
  };

  std::vector<Source> sources;
  std::vector<ResourceSpec> resources;
  // The resources that the destination does not have yet.
  std::vector<ResourceSpec> resources_to_create;
  std::vector<std::string> warnings;
  std::vector<MutationExample> examples;  // Sample documents before and after the mutators.
};

// Inspects and validates both clusters without modifying them. Throws PreconditionError if the job
// cannot run.
PreflightResult run_preflight(ReindexContext& context, bool include_examples);

job::JobReport describe_plan(ReindexContext& context);

}  // namespace shunt::reindex
