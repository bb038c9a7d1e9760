#include "clickhouse/swap/rebase.h"

#include <algorithm>

#include "base/parallel.h"
#include "clickhouse/client/storage.h"
#include "clickhouse/copy/snapshot.h"
#include "clickhouse/copy/staging_tables.h"
#include "clickhouse/swap/swap_preconditions.h"
#include "job/engine/job.h"

namespace shunt::clickhouse {
namespace {

// The merges on one shard that consumed copied parts.
struct ShardRebase {
  ShardChange shard_change;  // `old_parts` are the merged parts, and `new_parts` contain their
                             // residual rows.
  std::set<std::string> partition_ids;      // The partitions of all copied parts, merged or not.
  std::map<TableName, Parts> copied_parts;  // The consumed parts, by snapshot table.
};

// Moves the source parts that are no longer active on the shard of `shard_change` from `units` to
// the result, and adds the affected units to `commit_group`.
ShardRebase extract_merged_parts(const Table& table, const TableName& table_name,
                                 const ShardChange& shard_change, std::vector<StagedUnit>& units,
                                 const std::string& commit_group) {
  ShardRebase rebase{.shard_change = {shard_change.node_addresses},
                     .partition_ids = get_partition_ids(shard_change.old_parts)};
  const Shard& shard = resolve_shard(table, shard_change);
  const Parts active_parts =
      list_parts(shard.get_primary_replica(), table_name, rebase.partition_ids);
  for (StagedUnit& unit : units) {
    const auto change_it = std::ranges::find(unit.shard_changes, shard_change.node_addresses,
                                             &ShardChange::node_addresses);
    for (const SourcePart& source_part : unit.source_parts) {
      if (source_part.shard != shard.number) continue;
      const Part* merged_part = find_covering_part(active_parts, source_part.part);
      if (merged_part == nullptr || merged_part->name == source_part.part.name) continue;
      if (std::ranges::count(rebase.shard_change.old_parts, *merged_part) == 0) {
        rebase.shard_change.old_parts.push_back(*merged_part);
      }
      rebase.copied_parts[{table.staging_database, source_part.snapshot_table}].push_back(
          source_part.snapshot_part);
      std::erase(change_it->old_parts, source_part.part);
      unit.commit_group = commit_group;
    }
  }
  sort_parts(rebase.shard_change.old_parts);
  return rebase;
}

// Returns an SQL expression that identifies a row by its values. The hash function differs from the
// checksum's, so that verification detects a collision.
std::string build_row_hash_sql(const Table& table) {
  std::string arguments = format_hash_arguments(table);
  // Those arguments ignore the byte order of an aggregate state, in which alone a merged state can
  // differ from the copied one: a sum of 256 is a permutation of a sum of 1.
  for (const Column& column : table.reference_table.columns) {
    if (!column.type.contains("AggregateFunction(")) continue;
    arguments += std::format(", ifNull(toString({}), '')", quote_identifier(column.name));
  }
  return std::format("sipHash64({})", arguments);
}

// Inserts the multiset difference of the merged parts and the copied parts into the staging table.
void insert_residual_rows(const Table& table, const Node& node, const ShardRebase& rebase,
                          const Snapshot& merged_snapshot, const StagingTables& staging_tables,
                          const std::stop_token& stop_token) {
  const std::string row_hash = build_row_hash_sql(table);
  auto build_hash_select_sql = [&](const TableName& snapshot_table, const Parts& parts, int sign) {
    return std::format(
        "SELECT {} AS _shunt_hash, toInt8({}) AS _shunt_sign FROM {} WHERE _part IN {}", row_hash,
        sign, snapshot_table.to_sql(), quote_literal_list(parts, &Part::name));
  };
  std::string signed_hashes =
      build_hash_select_sql(merged_snapshot.table_name, merged_snapshot.selected_parts, 1);
  for (const auto& [snapshot_table, parts] : rebase.copied_parts) {
    signed_hashes += " UNION ALL " + build_hash_select_sql(snapshot_table, parts, -1);
  }
  const std::string difference_table = staging_tables.get_table_name("difference").to_sql();
  node.execute_sql(std::format("CREATE TABLE {} (_shunt_hash UInt64, row_count UInt64)"
                               " ENGINE = MergeTree() ORDER BY _shunt_hash",
                               difference_table),
                   table.make_query_options("create"));
  QueryOptions aggregation_options =
      table.make_long_query_options("rebase", QueryKind::kCopy, stop_token);
  aggregation_options.url_parameters = "max_bytes_before_external_group_by=1000000000";
  node.execute_sql(
      std::format("INSERT INTO {} SELECT _shunt_hash, toUInt64(sum(_shunt_sign)) FROM ({})"
                  " GROUP BY _shunt_hash HAVING sum(_shunt_sign) > 0",
                  difference_table, signed_hashes),
      aggregation_options);

  // Equal rows are indistinguishable, so the join repeats one of them `row_count` times.
  const std::string column_list =
      join_strings(table.reference_table.columns, ", ",
                   [](const Column& column) { return quote_identifier(column.name); });
  node.execute_sql(
      std::format("INSERT INTO {0} ({1}) SELECT {1} FROM (SELECT {1}, {2} AS _shunt_hash"
                  " FROM {3} WHERE _part IN {4} AND _shunt_hash IN (SELECT _shunt_hash"
                  " FROM {5}) LIMIT 1 BY _shunt_hash) AS distinct_rows ALL INNER JOIN"
                  " (SELECT _shunt_hash FROM {5} ARRAY JOIN range(row_count) AS _shunt_index)"
                  " AS repetitions USING _shunt_hash",
                  staging_tables.get_target_table().to_sql(), column_list, row_hash,
                  merged_snapshot.table_name.to_sql(),
                  quote_literal_list(merged_snapshot.selected_parts, &Part::name),
                  difference_table),
      table.make_long_query_options("rebase", QueryKind::kCopy, stop_token));
}

// Returns whether a residual row shares its sorting key with a row outside the residual, from which
// the swap could separate it, or, if insertion order matters, with any other row.
bool has_key_conflict(const Table& table, const Node& node, const TableName& merged_table,
                      const TableName& staging_table, const std::stop_token& stop_token) {
  if (!table.collapses_rows()) return false;
  const std::string key_sql = table.build_collapse_key_sql();
  const QueryOptions query_options =
      table.make_long_query_options("rebase", QueryKind::kRead, stop_token);
  const std::string expected_count_sql =
      table.is_order_sensitive() ? std::format("uniqExact({})", key_sql) : "count()";
  return node.query_uint64(std::format("SELECT count() FROM {0} WHERE {1} IN (SELECT {1} FROM {2})",
                                       merged_table.to_sql(), key_sql, staging_table.to_sql()),
                           query_options) !=
         node.query_uint64(
             std::format("SELECT {} FROM {}", expected_count_sql, staging_table.to_sql()),
             query_options);
}

// Sets `rebase.shard_change.new_parts`. Throws job::ObsoleteUnitError unless the copied rows plus
// the residual rows equal the rows of the merged parts.
void stage_residual_rows(const Table& table, const TableName& table_name, ShardRebase& rebase,
                         const StagingTables& staging_tables, const std::stop_token& stop_token) {
  const Shard& shard = resolve_shard(table, rebase.shard_change);
  const Node& node = shard.get_primary_replica();
  const TableName merged_table = staging_tables.get_table_name("merged");
  const TableName staging_table = staging_tables.get_target_table();
  staging_tables.create_table(node, merged_table);
  const Snapshot merged_snapshot =
      create_part_snapshot(node, table_name, merged_table, rebase.partition_ids,
                           rebase.shard_change.old_parts, table.make_query_options("snapshot"));
  if (table.is_replicated()) {
    staging_tables.create_replicated_table(shard.replicas, staging_table);
  } else {
    staging_tables.create_table(node, staging_table);
  }
  insert_residual_rows(table, node, rebase, merged_snapshot, staging_tables, stop_token);
  rebase.shard_change.new_parts = list_parts(node, staging_table);

  Checksum combined_checksum =
      compute_row_checksum(table, node, staging_table, rebase.shard_change.new_parts, stop_token);
  bool is_valid = true;
  for (const auto& [snapshot_table, parts] : rebase.copied_parts) {
    combined_checksum += compute_row_checksum(table, node, snapshot_table, parts, stop_token);
    // Rows missing from a snapshot would count as residual, and be duplicated.
    is_valid = is_valid && contains_all_parts(list_parts(node, snapshot_table), parts);
  }
  if (!is_valid ||
      combined_checksum != compute_row_checksum(table, node, merged_table,
                                                merged_snapshot.selected_parts, stop_token) ||
      has_key_conflict(table, node, merged_table, staging_table, stop_token)) {
    throw job::ObsoleteUnitError("a merge changed copied rows of {} on {}", table_name.to_string(),
                                 node.get_name());
  }
  if (!table.is_replicated()) return;
  run_on_nodes(shard.replicas, [&](const Node& replica) {
    replica.execute_sql(build_sync_replica_sql(replica, staging_table),
                        table.make_long_query_options("replicate", QueryKind::kWrite, stop_token));
    if (contains_all_parts(list_parts(replica, staging_table), rebase.shard_change.new_parts))
      return;
    throw job::ObsoleteUnitError("replica {} is missing parts of {} after SYSTEM SYNC REPLICA",
                                 replica.get_name(), staging_table.to_string());
  });
}

}  // namespace

bool rebase_units(const Table& table, const TableName& table_name, std::vector<StagedUnit>& units,
                  const std::stop_token& stop_token) {
  if (units.empty()) return false;
  const StagingTables staging_tables(table, generate_random_token() + "_" + units.front().token);
  std::vector<StagedUnit> rebased_units = units;
  std::vector<ShardRebase> rebases;
  for (const ShardChange& shard_change : merge_shard_changes(units)) {
    auto rebase = extract_merged_parts(table, table_name, shard_change, rebased_units,
                                       staging_tables.get_token());
    if (!rebase.shard_change.old_parts.empty()) rebases.push_back(std::move(rebase));
  }
  if (rebases.empty()) return false;
  try {
    run_in_parallel(rebases.size(), [&](size_t i) {
      stage_residual_rows(table, table_name, rebases[i], staging_tables, stop_token);
    });
  } catch (const Error&) {
    // A rebase is optional: the units without merged parts can still be committed. The server
    // continues a cancelled query, which would delay dropping its staging tables.
    run_on_nodes(table.get_nodes(),
                 [&](const Node& node) { node.kill_queries("rebase-" + table.staging_database); });
    return false;
  }

  // `residual_unit` is attached last, so a shard's residual rows are newer than its incoming rows.
  StagedUnit residual_unit{.token = staging_tables.get_token(),
                           .commit_group = staging_tables.get_token()};
  for (ShardRebase& rebase : rebases)
    residual_unit.shard_changes.push_back(std::move(rebase.shard_change));
  // An earlier mutation changes the epoch of the other units in the group.
  residual_unit.mutation_epoch =
      read_mutation_epoch(table, table_name, residual_unit.shard_changes);
  rebased_units.push_back(std::move(residual_unit));
  units = std::move(rebased_units);
  return true;
}

}  // namespace shunt::clickhouse
