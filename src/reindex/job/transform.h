#pragma once

#include "reindex/job/reindex_context.h"

namespace shunt::reindex {

// Runs the data mutators on `page`, and sets the `target_key` of each document.
void transform_page(ReindexContext& context, const Source& source, Page& page);

// Returns the resource that must exist for documents of `source` to be written to the target
// `name`.
ResourceSpec build_target_resource(const Source& source, const std::string& name);

// Calls `visitor` for each transformed document of `origin_sources` whose source id is in `ids`.
// Dropped documents are skipped.
void for_each_source_document(ReindexContext& context, const std::vector<Source>& origin_sources,
                              const std::vector<std::string>& ids,
                              const std::stop_token& stop_token,
                              const std::function<void(const Document&)>& visitor);

// Returns true if `target_document`, read from `target`, has the content and routing of `document`.
bool is_copy_of(const Document& document, const Document& target_document, const Target& target);

// Calls `visitor` with each of `documents` and the document in `target` that has its target id, or
// null if there is none.
void for_each_target_document(ReindexContext& context, const Target& target,
                              const std::vector<const Document*>& documents,
                              const std::stop_token& stop_token,
                              const std::function<void(const Document&, const Document*)>& visitor);

}  // namespace shunt::reindex
