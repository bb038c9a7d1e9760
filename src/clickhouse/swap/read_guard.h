#pragma once

#include "clickhouse/copy/shard_change.h"
#include "clickhouse/model/swap_state.h"
#include "clickhouse/swap/fencing_sessions.h"

namespace shunt::clickhouse {

// SQL conditions that make a query fail, and that hide a part from a query.
struct GuardConditions {
  std::vector<std::string> fail_conditions;
  std::vector<std::string> hide_conditions;
};

// Manages the SQL function that the table's row policy calls. Each method replaces the function on
// all nodes, in unspecified order, and includes the conditions of `swap_state.stale_read_filter`.
class ReadGuard {
 public:
  ReadGuard(const Table& table, const FencingSessions& sessions)
      : table_(table), sessions_(sessions) {}

  // Makes all queries see the old parts.
  void hide_new_parts(const SwapState& swap_state);
  // Queries that start before `swap_state.switch_time` see the old parts, and later ones fail.
  void reject_new_queries(const SwapState& swap_state);
  // Queries that start before `swap_state.switch_time` see the old parts, and later ones the new.
  void switch_visibility(const SwapState& swap_state);
  // Queries that start before `swap_state.switch_time` fail, and later ones see the new parts.
  void reject_old_queries(const SwapState& swap_state);
  // Applies only `swap_state.stale_read_filter`. If that is empty, the function is a no-op.
  void apply_stale_read_filter(const SwapState& swap_state);
  // Applies `guard_conditions`, with which probe_guard() tests the row policy.
  void apply_probe_conditions(const SwapState& swap_state, GuardConditions guard_conditions);

  static std::string build_noop_function_sql(const Table& table, std::string_view create_clause);

 private:
  void replace_function(const std::string& step_name, const SwapState& swap_state,
                        GuardConditions guard_conditions);
  std::string build_old_part_condition(const std::vector<ShardChange>& shard_changes);
  void identify_servers();

  const Table& table_;
  const FencingSessions& sessions_;
  std::string server_id_sql_;            // An SQL expression whose value is unique to each node.
  std::vector<std::string> server_ids_;  // The values of `server_id_sql_`, indexed by Node::index.
};

}  // namespace shunt::clickhouse
