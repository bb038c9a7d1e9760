#pragma once

#include "clickhouse/model/move_options.h"
#include "clickhouse/planner/move_strategy.h"
#include "clickhouse/swap/row_policy.h"

// Read-only checks that run before the first write. A failed check throws PreconditionError.
namespace shunt::clickhouse {

void check_table(const Table& table, const MoveStrategy& strategy, const GuardPlan& guard_plan,
                 const MoveOptions& options);

// The maximum size of one commit. Up to twice this size can be staged at a time.
constexpr uint64_t kMaxCommitBytes = 16UL << 30;

void check_disk_space(const Table& table, const std::vector<PartMoves>& units);

// Returns, for each node without the local table, the statements that create the missing tables.
std::map<const Node*, std::vector<std::string>> build_missing_table_statements(const Table& table);

}  // namespace shunt::clickhouse
