#include "clickhouse/swap/read_guard.h"

#include <algorithm>
#include <format>

namespace shunt::clickhouse {
namespace {

constexpr std::string_view kParameters = "(shunt_part, shunt_partition)";

std::string build_start_time_condition(std::string_view comparison_operator, int64_t unix_seconds) {
  return std::format("toUInt32(initialQueryStartTime()) {} {}", comparison_operator, unix_seconds);
}

std::string build_uuid_condition(const std::vector<std::string>& uuids) {
  return uuids.empty() ? "0" : "_part_uuid IN " + quote_literal_list(uuids);
}

std::string build_new_part_condition(const std::vector<ShardChange>& shard_changes) {
  std::vector<std::string> uuids;
  for (const ShardChange& shard_change : shard_changes) {
    for (const Part& part : shard_change.new_parts) uuids.push_back(part.uuid);
  }
  return build_uuid_condition(uuids);
}

std::string build_function_body(const GuardConditions& guard_conditions, bool has_dependent_views) {
  // The row policy also filters the block that an INSERT passes to a materialized view, which has
  // no parts. parallelize_output_from_storages is off in that context, so constant folding removes
  // the conditions.
  auto build_disjunction = [&](const std::vector<std::string>& conditions) {
    return std::format(
        "{}(({}))",
        has_dependent_views ? "getSetting('parallelize_output_from_storages') AND " : "",
        join_strings(conditions, ") OR ("));
  };
  std::vector<std::string> conjuncts;
  if (!guard_conditions.fail_conditions.empty()) {
    // throwIf() is in a scalar subquery, so that it also fails a query that selects no parts.
    conjuncts.push_back(std::format(
        "(SELECT throwIf({}, 'shunt is moving rows of this table; run the query again')) = 0",
        build_disjunction(guard_conditions.fail_conditions)));
  }
  if (!guard_conditions.hide_conditions.empty()) {
    // indexHint() prunes a part before FINAL reads it, but count() uses only the plain condition.
    conjuncts.push_back(std::format("indexHint(NOT ({0})) AND NOT ({0})",
                                    build_disjunction(guard_conditions.hide_conditions)));
  }
  return conjuncts.empty() ? "1" : join_strings(conjuncts, " AND ");
}

}  // namespace

void ReadGuard::hide_new_parts(const SwapState& swap_state) {
  replace_function("hide", swap_state,
                   {.hide_conditions = {build_new_part_condition(swap_state.shard_changes)}});
}

void ReadGuard::reject_new_queries(const SwapState& swap_state) {
  replace_function("arm", swap_state,
                   {.fail_conditions = {build_start_time_condition(">=", swap_state.switch_time)},
                    .hide_conditions = {build_new_part_condition(swap_state.shard_changes)}});
}

void ReadGuard::switch_visibility(const SwapState& swap_state) {
  replace_function(
      "switch", swap_state,
      {.hide_conditions = {build_start_time_condition("<", swap_state.switch_time) + " AND " +
                               build_new_part_condition(swap_state.shard_changes),
                           build_start_time_condition(">=", swap_state.switch_time) + " AND " +
                               build_old_part_condition(swap_state.shard_changes)}});
}

void ReadGuard::reject_old_queries(const SwapState& swap_state) {
  replace_function("fence", swap_state,
                   {.fail_conditions = {build_start_time_condition("<", swap_state.switch_time)},
                    .hide_conditions = {build_old_part_condition(swap_state.shard_changes)}});
}

void ReadGuard::apply_stale_read_filter(const SwapState& swap_state) {
  replace_function("trail", swap_state, {});
}

void ReadGuard::apply_probe_conditions(const SwapState& swap_state,
                                       GuardConditions guard_conditions) {
  replace_function("probe", swap_state, std::move(guard_conditions));
}

std::string ReadGuard::build_noop_function_sql(const Table& table, std::string_view create_clause) {
  return std::format("{} {} AS {} -> 1", create_clause, table.guard_function, kParameters);
}

void ReadGuard::replace_function(const std::string& step_name, const SwapState& swap_state,
                                 GuardConditions guard_conditions) {
  const StaleReadFilter& stale_read_filter = swap_state.stale_read_filter;
  if (stale_read_filter.switch_time != 0) {
    guard_conditions.fail_conditions.push_back(
        build_start_time_condition("<", stale_read_filter.switch_time));
    // Queries after `drop_time` need no filter, and a later part may reuse an old part's name.
    guard_conditions.hide_conditions.push_back(
        build_start_time_condition("<=", stale_read_filter.drop_time) + " AND " +
        build_old_part_condition(stale_read_filter.dropped_changes));
  }
  if (!stale_read_filter.rolled_back_uuids.empty())
    guard_conditions.hide_conditions.push_back(
        build_uuid_condition(stale_read_filter.rolled_back_uuids));
  bool has_dependent_views = std::ranges::any_of(table_.local_tables, [](const auto& local_table) {
    return local_table && !local_table->dependent_views.empty();
  });
  // All nodes get the same definition, because servers may replicate functions through Keeper.
  std::string sql =
      std::format("CREATE OR REPLACE FUNCTION {} AS {} -> {}", table_.guard_function, kParameters,
                  build_function_body(guard_conditions, has_dependent_views));
  run_on_nodes(table_.get_nodes(),
               [&](const Node& node) { sessions_.execute_sql(node, step_name, sql); });
}

// Part names are unique only within a shard, so the condition also matches the server's ID.
std::string ReadGuard::build_old_part_condition(const std::vector<ShardChange>& shard_changes) {
  if (server_ids_.empty()) identify_servers();
  std::vector<std::string> shard_conditions = {"0"};
  for (const ShardChange& shard_change : shard_changes) {
    if (shard_change.old_parts.empty()) continue;
    shard_conditions.push_back(std::format(
        "({} IN {} AND extract(shunt_part, '^[^_]*_[^_]*_[^_]*') IN {})", server_id_sql_,
        quote_literal_list(resolve_shard(table_, shard_change).replicas,
                           [&](const Node* node) { return server_ids_[node->index]; }),
        quote_literal_list(shard_change.old_parts, &Part::get_name_prefix)));
  }
  return "(" + join_strings(shard_conditions, " OR ") + ")";
}

// Selects an expression that is unique per node. hostName() is included only if cloned servers
// share a UUID and port, because a container's host name can change on restart.
void ReadGuard::identify_servers() {
  for (const char* extra_arguments : {"", ", hostName()"}) {
    server_id_sql_ =
        std::format("concat(toString(serverUUID()), ':', toString(tcpPort()){})", extra_arguments);
    std::vector<std::string> server_ids(table_.get_nodes().size());
    run_on_nodes(table_.get_nodes(), [&](const Node& node) {
      server_ids[node.index] = node.query_string("SELECT " + server_id_sql_);
    });
    if (std::set(server_ids.begin(), server_ids.end()).size() < server_ids.size()) continue;
    server_ids_ = std::move(server_ids);
    return;
  }
  throw PreconditionError(
      "two nodes of cluster {} have the same server UUID, TCP port and host name, so the read "
      "guard cannot distinguish them; give each server a unique UUID",
      table_.cluster->get_name());
}

}  // namespace shunt::clickhouse
