#include "sharding/backup/restore_preflight.h"

#include <format>

#include "base/json.h"
#include "base/parallel.h"
#include "base/strings.h"
#include "base/terminal.h"
#include "base/units.h"
#include "sharding/backup/restore_conflicts.h"
#include "sharding/backup/restore_partitioner.h"
#include "sharding/metadata/table_ddl.h"

namespace shunt::sharding::backup {
namespace {

// Returns the active map, because routers use it regardless of the map file. Throws
// PreconditionError if `file_map` places a table differently.
ShardMap get_target_map(const BackupContext& context, const ShardMap& file_map) {
  if (const auto changed_tables = context.get_map().get_changed_tables(file_map);
      !changed_tables.empty()) {
    throw PreconditionError(
        "the active map and the map file differ in the placement of {}. Restore with the active "
        "map, "
        "or "
        "first apply the map file with `shunt shards apply`",
        join_strings(changed_tables, ", "));
  }
  ShardMap map = context.get_map();
  map.this_shard = file_map.this_shard;
  return map;
}

}  // namespace

RestorePreflight::RestorePreflight(BackupContext& context, const ShardMap& file_map,
                                   const RestoreOptions& options, const std::string& job_key)
    : context_(context),
      options_(options),
      dump_reader_(options.path),
      plan_(RestorePlan::build(get_manifest(), get_target_map(context, file_map), options.filter,
                               options.uses_own_definer)) {
  const DumpFilter& filter = options.filter;
  // The fingerprint omits the shards' addresses, which may change while a restore is unfinished.
  ShardMap placement_map{context.get_map().rules, context.get_map().shared_tables};
  for (ShardId shard : context.get_map().get_shard_ids()) placement_map.shards[shard] = {};
  fingerprint_ = mysql::compute_fingerprint(
      context.get_pool(context.get_map().get_metadata_shard()),
      std::format("{} {} {} {} {} {} {}", get_manifest().id, placement_map.to_json(),
                  to_string(plan_.mode),
                  filter.shard.value_or(file_map.this_shard.value_or(ShardId{-1})),
                  join_strings(filter.skipped_names, "/"), filter.is_tables_only,
                  options.uses_own_definer));
  for (auto& [shard, shard_plan] : plan_.shard_plans) {
    shard_plan.job_key = job_key;
    shard_plan.fingerprint = fingerprint_;
  }
}

std::vector<std::string> RestorePreflight::check_overwrites(
    mysql::Connection& connection, const ShardRestorePlan& shard_plan) const {
  std::vector<std::string> overwritten_items = list_overwritten_items(connection, shard_plan);
  if (options_.allows_replace || overwritten_items.empty()) return overwritten_items;
  throw PreconditionError("{}: the restore would overwrite {}. Pass --replace to allow that",
                          connection.get_endpoint().url.get_address(),
                          join_strings(overwritten_items, ", "));
}

std::map<std::string, std::vector<ShardId>> RestorePreflight::run_checks(
    const std::stop_token& stop_token) {
  context_.require_no_pending_change(
      *context_.get_pool(context_.get_map().get_metadata_shard()).acquire_connection());
  dump_reader_.verify_integrity(stop_token);
  const std::vector<ShardId> shards = context_.get_map().get_shard_ids();
  std::vector<std::vector<std::string>> items_by_shard(shards.size());
  run_in_parallel(shards.size(), [&](size_t i) {
    auto connection = context_.get_pool(shards[i]).acquire_connection();
    ShardRestorePlan& shard_plan = plan_.shard_plans.at(shards[i]);
    if (const auto optional_items = plan_.optional_items.find(shards[i]);
        optional_items != plan_.optional_items.end()) {
      remove_existing_optional_items(*connection, optional_items->second, shard_plan);
    }
    items_by_shard[i] = check_overwrites(*connection, shard_plan);
  });
  for (const auto& [table_index, routing] : plan_.routings) {
    if (routing.method != TableRouting::Method::kOriginalShard &&
        routing.target_shards.size() < shards.size()) {
      check_single_shard_restore(table_index, routing, stop_token);
    }
  }
  std::map<std::string, std::vector<ShardId>> overwritten_items;
  for (size_t i = 0; i < shards.size(); ++i) {
    for (const std::string& item : items_by_shard[i]) overwritten_items[item].push_back(shards[i]);
  }
  return overwritten_items;
}

// A single-shard restore does not modify the other shards, so the restored table must be consistent
// with them.
void RestorePreflight::check_single_shard_restore(size_t table_index, const TableRouting& routing,
                                                  const std::stop_token& stop_token) {
  const DumpedTable& table = get_manifest().tables[table_index];
  const ShardId target_shard = routing.target_shards.front();
  if (routing.method == TableRouting::Method::kBroadcast) {
    for (ShardId other_shard : context_.get_map().get_shard_ids()) {
      auto connection = context_.get_pool(other_shard).acquire_connection();
      if (other_shard == target_shard || !context_.get_map().shared_tables.contains(table.name) ||
          !has_table(*connection, table.name)) {
        continue;
      }
      const Checksum stored_checksum =
          mysql::RowHasher(table.columns)
              .query_checksum(*connection, "FROM " + mysql::quote_identifier(table.name),
                              {mysql::kFullTableTimeout, stop_token});
      if (stored_checksum.row_count == 0 || stored_checksum == routing.checksum) continue;
      throw PreconditionError(
          "the shared table {0} has different rows on shard {1} than in the dump. Pass --skip {0}, "
          "and "
          "copy the table from that shard",
          table.name, other_shard);
    }
    return;
  }
  for (auto block = dump_reader_.find_block(0); block;
       block = dump_reader_.find_block(block->end_offset)) {
    if (stop_token.stop_requested()) throw CancelledError();
    if (block->table_index != table_index || !routing.target_by_source.contains(block->shard))
      continue;
    auto offsets_by_shard = partition_rows(*block, dump_reader_.read_rows(*block), table, routing,
                                           context_.get_map(), context_.get_pool(target_shard));
    offsets_by_shard.erase(target_shard);
    if (offsets_by_shard.empty()) continue;
    throw PreconditionError(
        "the shard map assigns rows of table {} to shard {}, but mode {} writes only shard {}. To "
        "move rows, "
        "restore a dump of all shards",
        table.name, offsets_by_shard.begin()->first, to_string(plan_.mode), target_shard);
  }
}

job::JobReport RestorePreflight::describe_plan(
    const std::map<std::string, std::vector<ShardId>>& overwritten_items) const {
  std::vector<std::vector<std::string>> report_rows = {{"table", "rows", "destination"}};
  auto tables_json = nlohmann::json::array();
  for (const auto& [table_index, routing] : plan_.routings) {
    const DumpedTable& table = get_manifest().tables[table_index];
    const std::string routing_description =
        routing.method == TableRouting::Method::kByKey
            ? "by " + table.columns[routing.key_column_index].name
        : routing.method == TableRouting::Method::kBroadcast ? "whole"
                                                             : "each its own";
    report_rows.push_back({table.name, format_count(routing.checksum.row_count),
                           routing.target_shards.empty()
                               ? "nowhere"
                               : std::format("to {}, {}", format_shard_list(routing.target_shards),
                                             routing_description)});
    tables_json.push_back({{"table", table.name},
                           {"rows", routing.checksum.row_count},
                           {"shards", routing.target_shards},
                           {"way", routing_description}});
  }
  std::set<std::string> object_labels;
  for (const auto& [shard, shard_plan] : plan_.shard_plans) {
    for (const SchemaObject& object : shard_plan.objects) object_labels.insert(object.get_label());
  }
  std::string report_text = std::format(
      "{} is intact. It was created at {} UTC, and is restored in mode {}.\n\n{}\n", options_.path,
      get_manifest().snapshot_time, to_string(plan_.mode), format_table(report_rows, "lrl"));
  if (!object_labels.empty())
    report_text += std::format("Also created: {}.\n", join_strings(object_labels, ", "));
  for (const auto& [description, shards] : overwritten_items) {
    report_text += std::format("This REPLACES {} on {}.\n", description, format_shard_list(shards));
  }
  report_text +=
      "The rows are loaded into staging tables, which replace the old tables once all are "
      "verified.\n";
  return {report_text, to_display_json({{"taken", get_manifest().snapshot_time},
                                        {"mode", to_string(plan_.mode)},
                                        {"rows", plan_.get_row_count()},
                                        {"tables", tables_json},
                                        {"objects", object_labels},
                                        {"replaces", overwritten_items}})};
}

}  // namespace shunt::sharding::backup
