#pragma once

#include "job/engine/job.h"
#include "reindex/job/reindex_context.h"
#include "reindex/model/unit_spec.h"

namespace shunt::reindex {

// Copies the documents of `unit_spec`. It is safe to interrupt and retry, even in two processes
// concurrently, because a document is only created, or replaced if it has not changed since it was
// compared. `is_retry` is true if the unit has been leased before.
DocumentCounts copy_documents(ReindexContext& context, const UnitSpec& unit_spec, bool is_retry,
                              job::JobContext& job_context);

// Deletes the target documents of `unit_spec.document_query` that exist in none of
// `unit_spec.origin_sources`.
DocumentCounts delete_missing_documents(ReindexContext& context, const UnitSpec& unit_spec,
                                        job::JobContext& job_context);

}  // namespace shunt::reindex
