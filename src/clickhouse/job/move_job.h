#pragma once

#include "clickhouse/discovery/discovery.h"
#include "clickhouse/model/move_options.h"
#include "clickhouse/planner/move_strategy.h"
#include "job/engine/job.h"

namespace shunt::clickhouse {

// Returns a job that applies `strategy` to `tables` sequentially. If `strategy` is null, the job
// only recovers the state that crashed jobs left on the tables.
std::unique_ptr<job::Job> make_move_job(Tables tables, std::unique_ptr<MoveStrategy> strategy,
                                        MoveOptions options);

}  // namespace shunt::clickhouse
