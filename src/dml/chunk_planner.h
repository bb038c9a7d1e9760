#pragma once

#include "dml/rewriter.h"

namespace shunt::dml {

// Selects the chunking method, the key and the key range for a new job. Throws PreconditionError if
// the table has no usable index or `options` are inconsistent.
mysql::ChunkPlan plan_chunks(mysql::ConnectionPool& pool, const StatementInfo& statement_info,
                             const Rewriter& rewriter, const DmlOptions& options);

}  // namespace shunt::dml
