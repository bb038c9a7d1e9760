#pragma once

#include "reindex/job/reindex_context.h"

// Functions for the NDJSON file of rejected documents. The StateIndex stores the file's lines until
// they are exported.
namespace shunt::reindex {

std::string format_rejection(const Document& document, const std::string& reason);

// Throws PreconditionError if Options::rejects_file is set and not writable.
void check_rejects_file(ReindexContext& context);
// Writes the rejected documents from the StateIndex to the rejects file and returns its path.
// Returns std::nullopt and creates no file if there are none.
std::optional<std::string> export_rejected_documents(ReindexContext& context);

}  // namespace shunt::reindex
