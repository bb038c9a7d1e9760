#pragma once

#include "reindex/job/reindex_context.h"
#include "reindex/model/unit_spec.h"

namespace shunt::reindex {

// Throws PreconditionError if a name in Options::aliases_to_switch is, or will be, an index at the
// destination.
void check_aliases(ReindexContext& context, const std::vector<Source>& sources);

// Returns the destination indices from which the cutover removes `alias`.
std::vector<std::string> list_indices_losing_alias(const ReindexContext& context,
                                                   const std::string& alias,
                                                   const std::vector<Source>& sources,
                                                   const DocumentCounts& expected_counts);

// Returns the actions of the atomic `_aliases` request that points Options::aliases_to_switch at
// the job's targets. The array is empty if the aliases are already switched.
json build_alias_actions(const ReindexContext& context, const std::vector<Source>& sources,
                         const DocumentCounts& expected_counts);

}  // namespace shunt::reindex
