#pragma once

#include "job/engine/job.h"
#include "sharding/metadata/shard_job_monitor.h"
#include "sharding/reshard/reshard_state.h"

namespace shunt::sharding {

// Returns the dry-run report of a reshard. `row_counts[i]` is the row count of `row_moves[i]`.
job::JobReport describe_plan(const ReshardState& state, ShardConnections& connections,
                             const std::vector<RowMove>& row_moves,
                             const std::vector<uint64_t>& row_counts,
                             const ShardJobMonitor& job_monitor);

}  // namespace shunt::sharding
