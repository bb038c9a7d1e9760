#pragma once

#include "clickhouse/model/move_options.h"
#include "clickhouse/planner/move_strategy.h"
#include "clickhouse/swap/row_policy.h"
#include "job/engine/job.h"

namespace shunt::clickhouse {

// Returns the dry-run report for `units`: shard sizes, the size and method of each transfer, and
// notes on the job's side effects.
job::JobReport describe_plan(const Table& table, const MoveStrategy& strategy,
                             const GuardPlan& guard_plan, const PartsByShard& parts_by_shard,
                             const std::vector<PartMoves>& units, const MoveOptions& options);

}  // namespace shunt::clickhouse
