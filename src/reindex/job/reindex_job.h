#pragma once

#include "job/engine/job.h"
#include "reindex/model/options.h"

namespace shunt::reindex {

// Connects to both clusters and returns the job for `options`. Throws PreconditionError if a
// cluster is unsupported or rejects the credentials.
std::unique_ptr<job::Job> make_reindex_job(Options options);

}  // namespace shunt::reindex
