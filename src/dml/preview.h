#pragma once

#include "dml/chunk_applier.h"

namespace shunt::dml {

// Returns the dry-run report: `summary_rows`, the triggers and cascades, and the SQL and query plan
// of `first_chunk`. Each element of `summary_rows` is a label and a value.
job::JobReport describe_plan(const StatementInfo& statement_info, ChunkApplier& applier,
                             const mysql::KeyRange& first_chunk,
                             std::vector<std::vector<std::string>> summary_rows);

}  // namespace shunt::dml
