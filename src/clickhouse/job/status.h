#pragma once

#include "clickhouse/planner/move_strategy.h"
#include "job/engine/job.h"

namespace shunt::clickhouse {

// Returns a report of each shard's row count, size, skew and misplaced row count.
job::JobReport describe_status(const Table& table);

// Returns a report of the state that a job has on the servers, and of the recovery actions for it.
job::JobReport describe_leftover_state(const Table& table);

// Concatenates the per-table `reports` into one report.
job::JobReport combine_reports(const std::vector<job::JobReport>& reports);

// Returns the first line of a report, which names the table, its cluster and its sharding key.
std::string format_report_header(const Table& table);

// Formats the relative deviation of `size_bytes` from `target_bytes`, such as "+12.0%".
std::string format_skew(double size_bytes, double target_bytes);

// Returns the warnings about `table` that apply regardless of the planned moves.
std::vector<std::string> collect_warnings(const Table& table, const MoveStrategy& strategy);

}  // namespace shunt::clickhouse
