#include "clickhouse/job/preflight.h"

#include <format>
#include <mutex>

#include "base/units.h"
#include "clickhouse/client/storage.h"
#include "clickhouse/job/load_monitor.h"
#include "clickhouse/planner/batching.h"
#include "clickhouse/swap/query_monitor.h"

namespace shunt::clickhouse {
namespace {

// Returns the Keeper path of the table on `node`, or the path it will have if it does not exist
// yet.
std::string resolve_keeper_path(const Table& table, const Node& node) {
  if (const auto& local_table = table.local_tables[node.index]) return local_table->keeper_path;
  std::string path_template =
      tokenize_sql(table.reference_table.ddl.replication_arguments.front()).front().get_value();
  std::string keeper_path = expand_macros(path_template, read_macros(node));
  if (keeper_path.contains('{')) {
    throw PreconditionError(
        "{} does not exist on {}, and its Keeper path {} contains a macro that the node does not "
        "define; create the table on that node manually",
        table.local_name.to_string(), node.get_name(), path_template);
  }
  while (keeper_path.ends_with('/')) keeper_path.pop_back();
  return keeper_path;
}

void check_replicas(const Table& table) {
  std::map<std::string, ShardNumber> shard_by_path;
  for (const Shard& shard : table.cluster->get_shards()) {
    if (!table.is_replicated()) {
      if (shard.replicas.size() == 1) continue;
      throw PreconditionError(
          "shard {} has several replicas, but {} is not a Replicated table, so their parts are not "
          "synchronized; convert it to a Replicated engine first",
          shard.number.value, table.local_name.to_string());
    }
    const std::string keeper_path = resolve_keeper_path(table, shard.get_primary_replica());
    for (const Node* node : shard.replicas) {
      if (resolve_keeper_path(table, *node) != keeper_path) {
        throw PreconditionError(
            "{} and {} belong to the same shard, but have different Keeper paths for {}; check "
            "their macros",
            shard.get_primary_replica().get_name(), node->get_name(), table.local_name.to_string());
      }
      uint64_t replica_count =
          node->query_uint64("SELECT total_replicas FROM system.replicas WHERE " +
                             table.local_name.build_filter_sql());
      if (replica_count <= shard.replicas.size()) continue;
      throw PreconditionError(
          "{} has {} replicas on shard {}, but cluster {} lists {}; add the other replicas to the "
          "cluster configuration, or drop them",
          table.local_name.to_string(), replica_count, shard.number.value,
          table.cluster->get_name(), shard.replicas.size());
    }
    auto [path_it, is_new] = shard_by_path.try_emplace(keeper_path, shard.number);
    if (is_new) continue;
    throw PreconditionError(
        "shards {} and {} use the same Keeper path for {}, {}; check their macros",
        path_it->second.value, shard.number.value, table.local_name.to_string(), keeper_path);
  }
}

void check_coordination(const Table& table) {
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    if (node.query_string("SELECT engine FROM system.databases WHERE name = " +
                          quote_literal(table.local_name.database)) == "Replicated") {
      throw PreconditionError(
          "database {} uses the Replicated engine, which is unsupported because it would replicate "
          "single-shard statements to all shards",
          table.local_name.database);
    }
    const auto& local_table = table.local_tables[node.index];
    if (!local_table || !table.is_replicated() || !get_keeper_prefix(local_table->ddl).empty())
      return;
    if ((node.query_string(std::format(
             "SELECT value FROM system.zookeeper WHERE path = {} AND name = 'last_part'",
             quote_literal(local_table->keeper_path + "/quorum"))))
            .contains('_')) {
      throw PreconditionError(
          "{} receives quorum inserts with insert_quorum_parallel = 0 on {}, which is unsupported "
          "because queries with select_sequential_consistency would not see moved rows",
          table.local_name.to_string(), node.get_name());
    }
  });
}

void check_other_distributed_tables(const Table& table) {
  const Catalog catalog(table.cluster->get_seed());
  for (const DistributedTable& other_table : catalog.get_distributed_tables()) {
    if (other_table.local_name != table.local_name) {
      if (other_table.local_name.database + "_" + other_table.local_name.table !=
          table.local_name.database + "_" + table.local_name.table)
        continue;
      throw PreconditionError(
          "{} and {} map to the same guard function {}; rename one of the tables",
          table.local_name.to_string(), other_table.local_name.to_string(), table.guard_function);
    }
    if (table.placement == Table::Placement::kKey || other_table.sharding_key.empty() ||
        is_nondeterministic_key(other_table.sharding_key))
      continue;
    throw PreconditionError(
        "{} distributes the rows of {} by the sharding key {}, which moving parts would violate; "
        "run the command on that Distributed table instead",
        other_table.name.to_string(), table.local_name.to_string(), other_table.sharding_key);
  }
}

void check_missing_tables_creatable(const Table& table) {
  for (const Node* node : table.get_nodes()) {
    if (table.local_tables[node->index] || table.reference_table.dependent_views.empty()) continue;
    throw PreconditionError(
        "{} does not exist on {}, and it is the source of the materialized views {}. Those would "
        "miss rows inserted before their creation, so create the table and its views on that node "
        "manually",
        table.local_name.to_string(), node->get_name(), table.reference_table.dependent_views);
  }
}

void check_guard(const Table& table, const GuardPlan& guard_plan, const MoveOptions& options) {
  if (!guard_plan.coverage_gaps.empty() && !options.allow_inexact_reads) {
    throw PreconditionError(
        "queries on {} could briefly return duplicate or missing rows during each commit:\n  - {}\n"
        "To accept that, add --allow-inexact-reads, which does not affect the stored data.",
        table.local_name.to_string(), join_strings(guard_plan.coverage_gaps, "\n  - "));
  }
  if (!guard_plan.is_usable) return;
  auto [min_time_ms, max_time_ms] = QueryMonitor(table, {}, options.reader_timeout).read_clocks();
  milliseconds clock_skew(max_time_ms - min_time_ms);
  if (clock_skew <= options.reader_timeout + std::chrono::seconds(1)) return;
  throw PreconditionError(
      "the clock skew between the nodes is {}, which exceeds --deadline ({}); synchronize the "
      "clocks, or increase --deadline",
      format_duration(clock_skew), format_duration(options.reader_timeout));
}

}  // namespace

void check_table(const Table& table, const MoveStrategy& strategy, const GuardPlan& guard_plan,
                 const MoveOptions& options) {
  try {
    table.check_schema_unchanged();
  } catch (const NonRetryableError& error) {
    throw PreconditionError(
        "the schema or cluster configuration differs between nodes, or is being modified: {}",
        error.what());
  }
  strategy.validate_table(table);
  check_replicas(table);
  check_coordination(table);
  check_other_distributed_tables(table);
  check_missing_tables_creatable(table);
  check_guard(table, guard_plan, options);
}

void check_disk_space(const Table& table, const std::vector<PartMoves>& units) {
  const auto shard_weights = table.cluster->get_weights();
  std::vector<double> written_bytes(shard_weights.size());
  std::vector<double> growth_bytes(shard_weights.size());
  uint64_t max_staged_bytes = 3 * kMaxCommitBytes;
  for (const PartMoves& unit : units) {
    max_staged_bytes = std::max(max_staged_bytes, get_total_bytes(unit));
    for (const PartMove& part_move : unit) {
      growth_bytes[part_move.source_shard.get_index()] -=
          static_cast<double>(get_total_bytes(part_move.parts));
      for (auto [shard, target_bytes] : estimate_target_bytes(part_move, shard_weights)) {
        written_bytes[shard.get_index()] += target_bytes;
        growth_bytes[shard.get_index()] += target_bytes;
      }
    }
  }
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    size_t i = node.shard.get_index();
    // Until the commit, both the staged copies and their source parts occupy disk space.
    auto required_bytes = static_cast<uint64_t>(std::min(
        written_bytes[i], std::max(0.0, growth_bytes[i]) + static_cast<double>(max_staged_bytes)));
    auto disk_space = read_disk_space(node, table.local_name);
    if (required_bytes == 0 || !disk_space ||
        disk_space->free_bytes >= required_bytes + get_reserved_bytes(*disk_space))
      return;
    throw PreconditionError(
        "{} has {} of free disk space, but the job requires {} plus a reserve of {}; free disk "
        "space, or select fewer partitions",
        node.get_name(), format_bytes(disk_space->free_bytes), format_bytes(required_bytes),
        format_bytes(get_reserved_bytes(*disk_space)));
  });
}

std::map<const Node*, std::vector<std::string>> build_missing_table_statements(const Table& table) {
  std::map<const Node*, std::vector<std::string>> statements_by_node;
  const Node& reference_node = **std::ranges::find_if(table.get_nodes(), [&](const Node* node) {
    return table.local_tables[node->index].has_value();
  });
  TableDdl ddl = table.reference_table.ddl;
  if (!table.exists_on_all_nodes())
    ddl.settings.merge(read_merge_settings(reference_node, table.local_name, true));
  std::mutex mutex;
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    if (table.local_tables[node.index]) return;
    std::vector<std::string> statements = {
        "CREATE DATABASE IF NOT EXISTS " + quote_identifier(table.local_name.database),
        ddl.build_create_sql(table.local_name)};
    const TableName& distributed_table = table.distributed_table.name;
    if (node.query_uint64("SELECT count() FROM system.tables WHERE " +
                          distributed_table.build_filter_sql("name")) == 0) {
      if (distributed_table.database != table.local_name.database) {
        statements.push_back("CREATE DATABASE IF NOT EXISTS " +
                             quote_identifier(distributed_table.database));
      }
      statements.push_back(table.distributed_table.ddl.build_create_sql(distributed_table));
    }
    std::lock_guard lock(mutex);
    statements_by_node[&node] = statements;
  });
  return statements_by_node;
}

}  // namespace shunt::clickhouse
