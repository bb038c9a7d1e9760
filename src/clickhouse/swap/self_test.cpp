#include "clickhouse/swap/self_test.h"

#include <algorithm>
#include <format>

#include "base/parallel.h"
#include "clickhouse/client/storage.h"
#include "clickhouse/copy/copier.h"
#include "clickhouse/copy/unthrottled_context.h"
#include "clickhouse/planner/batching.h"
#include "clickhouse/swap/read_guard.h"
#include "clickhouse/swap/row_policy.h"
#include "clickhouse/swap/swap.h"

namespace shunt::clickhouse {
namespace {

constexpr uint64_t kTestRowsPerShard = 100;

std::string get_test_guard_name(const Table& table) { return table.guard_function + "__twin"; }

// Returns the result of `sql`, or nullopt if the guard rejected the query.
std::optional<std::string> run_guarded_query(const Server& server, const std::string& sql) {
  try {
    return server.query_string(sql, {.step = "read"});
  } catch (const ServerError& error) {
    if (error.get_code() != ServerError::kThrowIfTriggered) throw;
    return std::nullopt;
  }
}

// Creates a ReplacingMergeTree table, so that the target shard reattaches its own part and FINAL
// reads both the old and the new parts. Each shard has one part with the same name but different
// keys.
Table create_test_table(const Table& table, const StagingTables& staging_tables) {
  const TableName local_table = staging_tables.get_table_name("twin");
  const TableName distributed_table = staging_tables.get_table_name("twins");
  for_each_in_parallel(table.cluster->get_shards(), [&](const Shard& shard) {
    for (const Node* node : shard.replicas) {
      TableDdl ddl{
          .elements = {"k UInt64"}, .engine = "ReplacingMergeTree", .clauses = "ORDER BY k"};
      if (table.is_replicated())
        ddl.replication_arguments = staging_tables.build_replication_arguments(*node, local_table);
      node->execute_sql(ddl.build_create_sql(local_table), table.make_query_options("rehearse"));
      node->execute_sql(
          std::format("CREATE TABLE {} (k UInt64) ENGINE = Distributed({}, {}, {})",
                      distributed_table.to_sql(), quote_literal(table.cluster->get_name()),
                      quote_literal(local_table.database), quote_literal(local_table.table)),
          table.make_query_options("rehearse"));
    }
    shard.get_primary_replica().execute_sql(
        std::format("INSERT INTO {} SELECT number FROM numbers({}, {})", local_table.to_sql(),
                    shard.number.get_index() * kTestRowsPerShard, kTestRowsPerShard),
        table.make_query_options("rehearse", QueryKind::kCopy));
    for (const Node* node : shard.replicas) {
      if (table.is_replicated())
        node->execute_sql(build_sync_replica_sql(*node, local_table),
                          table.make_query_options("rehearse"));
    }
  });
  Table test_table(table.cluster, {.name = distributed_table,
                                   .cluster_name = table.cluster->get_name(),
                                   .local_name = local_table});
  test_table.staging_database = table.staging_database;
  test_table.guard_function = get_test_guard_name(table);
  return test_table;
}

PartMoves plan_test_moves(const Table& test_table) {
  const auto& shards = test_table.cluster->get_shards();
  PartsByShard parts_by_shard(shards.size());
  run_in_parallel(shards.size(), [&](size_t i) {
    parts_by_shard[i] = list_parts(shards[i].get_primary_replica(), test_table.local_name);
  });
  ShardNumber target_shard = test_table.cluster->find_slot_owner(0);
  ShardNumber source_shard = shards[(target_shard.get_index() + 1) % shards.size()].number;
  BatchingOptions batching_options{.shard_weights = test_table.cluster->get_weights(),
                                   .collapses_rows = true,
                                   .is_order_sensitive = true};
  return batch_part_moves(
             {PartMove::create_single_target(source_shard, parts_by_shard[source_shard.get_index()],
                                             target_shard)},
             parts_by_shard, batching_options)
      .front();
}

void check_test_queries(const Table& test_table, std::string_view step_name) {
  const uint64_t row_count = kTestRowsPerShard * test_table.cluster->get_shards().size();
  const std::string expected_sum = std::to_string(row_count * (row_count - 1) / 2);
  const std::vector<std::pair<std::string, std::string>> test_queries = {
      {"count() FROM {}", std::to_string(row_count)},
      {"sum(k) FROM {}", expected_sum},
      {"sum(k) FROM {} FINAL", expected_sum}};
  run_in_parallel(test_queries.size(), [&](size_t i) {
    const Node& node = *test_table.get_nodes()[i % test_table.get_nodes().size()];
    auto [query_template, expected_result] = test_queries[i];
    auto actual_result = run_guarded_query(
        node,
        std::format("SELECT {} SETTINGS additional_table_filters = {{{}: {}}}",
                    replace_all(query_template, "{}", test_table.distributed_table.name.to_sql()),
                    quote_literal(test_table.local_name.to_string()),
                    quote_literal(test_table.guard_function + "(_part, _partition_id)")));
    if (actual_result == expected_result) return;
    throw PreconditionError(
        "the swap self-test failed: after step '{}', {} returned {}, expected {}. The read guard "
        "does not work on these servers; no rows were moved",
        step_name, node.get_name(), actual_result.value_or("an error"), expected_result);
  });
}

}  // namespace

void probe_guard(const Table& table, const FencingSessions& sessions, const SwapState& swap_state) {
  const std::string token = generate_random_token();
  auto build_probe_condition = [&](std::string_view probe_kind) {
    return std::format("getSetting('log_comment') = '{}{}'", probe_kind, token);
  };
  ReadGuard read_guard(table, sessions);
  read_guard.apply_probe_conditions(
      swap_state, {.fail_conditions = {build_probe_condition("fail")},
                   .hide_conditions = {build_probe_condition("hide") +
                                       " AND shunt_part != '' AND toString(_part_uuid) != ''"}});
  auto count_probe_rows = [&](const Node& node, const TableName& table_name,
                              std::string_view probe_kind) {
    return run_guarded_query(node,
                             std::format("SELECT count() FROM {} SETTINGS log_comment = '{}{}'",
                                         table_name.to_sql(), probe_kind, token));
  };
  auto make_bypass_error = [&](const Node& node, const TableName& table_name) {
    return PreconditionError(
        "the probe failed: on {}, a query of {} bypasses the guard {}; check the row filter of "
        "every user, including the users in the cluster configuration. No rows were moved",
        node.get_name(), table_name.to_string(), table.guard_function);
  };
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    if (count_probe_rows(node, table.local_name, "fail") ||
        count_probe_rows(node, table.local_name, "hide") != "0") {
      throw make_bypass_error(node, table.local_name);
    }
  });
  for (const Node* node : table.get_nodes()) {
    const TableName& distributed_table = table.distributed_table.name;
    if (node->query_uint64("SELECT count() FROM system.tables WHERE " +
                           distributed_table.build_filter_sql("name")) == 0)
      continue;
    if (count_probe_rows(*node, distributed_table, "hide") != "0")
      throw make_bypass_error(*node, distributed_table);
    break;
  }
  read_guard.apply_stale_read_filter(swap_state);
}

void run_swap_self_test(const Table& table, const FencingSessions& sessions,
                        const MoveOptions& options) {
  const StagingTables staging_tables(table, generate_random_token());
  const Table test_table = create_test_table(table, staging_tables);
  PartMoves part_moves = plan_test_moves(test_table);
  std::shared_mutex rename_mutex;
  UnthrottledContext context;
  const Copier copier(test_table, options, rename_mutex);
  StagedUnit staged_unit = copier.copy_unit(part_moves, staging_tables.get_token(), context);
  copier.verify_unit(part_moves, staged_unit, context);

  SwapStateStore state_store(test_table, sessions, "twin" + staging_tables.get_token());
  const QueryMonitor query_monitor(test_table, {test_table.local_name.table},
                                   options.reader_timeout);
  auto check_step = [&](std::string_view step_name) {
    check_test_queries(test_table, step_name);
    if (step_name != "switch") return;
    // No other client reads the test table, so `switch_time` is moved to the current time instead
    // of being awaited.
    state_store.get_state().switch_time = query_monitor.read_clocks().min_time_ms / 1000;
    ReadGuard(test_table, sessions).switch_visibility(state_store.get_state());
    check_test_queries(test_table, step_name);
  };
  auto online_swap =
      make_online_swap({test_table, sessions, state_store, query_monitor}, true, check_step);
  if (online_swap->commit_units({staged_unit}).empty())
    throw RetryableError("the self-test swap of {} was rolled back",
                         test_table.local_name.to_string());
}

void drop_self_test_guard(const Table& table, const FencingSessions& sessions) {
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    if (node.get_dialect().supports_read_guard() &&
        has_function(node, get_test_guard_name(table))) {
      sessions.execute_sql(node, "clear", "DROP FUNCTION IF EXISTS " + get_test_guard_name(table));
    }
  });
}

}  // namespace shunt::clickhouse
