#include "sharding/backup/restore_plan.h"

#include "base/json.h"
#include "base/strings.h"
#include "sharding/backup/cbor_encoding.h"
#include "sharding/map/map_file.h"

namespace shunt::sharding::backup {
namespace {

// For a table with fewer rows, deferring the indexes saves less time than the extra ALTER TABLE
// takes.
constexpr uint64_t kLargeTableRows = 20'000;

class RestorePlanner {
 public:
  RestorePlanner(const DumpManifest& manifest, const ShardMap& map, DumpFilter filter)
      : manifest_(manifest),
        map_(map),
        filter_(std::move(filter)),
        changed_tables_(parse_map(manifest.map_json, "the dump's map").get_changed_tables(map)) {
    plan_.mode = *(filter_.mode = filter_.mode.value_or(manifest.mode));
    for (ShardId shard : map.get_shard_ids()) plan_.shard_plans[shard] = {};
    choose_shards();
  }

  RestorePlan build_plan(bool uses_own_definer) {
    std::set<std::string> unmatched_names = filter_.skipped_names;
    for (size_t table_index = 0; table_index < manifest_.tables.size(); ++table_index) {
      const DumpedTable& table = manifest_.tables[table_index];
      unmatched_names.erase(table.name);
      if (filter_.includes_table(table.name, table.role)) add_table(table_index, table);
    }
    for (const SchemaObject& object : manifest_.objects) unmatched_names.erase(object.name);
    if (!unmatched_names.empty())
      throw PreconditionError("--skip {}: the dump has no table or object with that name",
                              *unmatched_names.begin());
    for (ShardId shard : map_.get_shard_ids()) add_objects(shard, uses_own_definer);
    return std::move(plan_);
  }

 private:
  void choose_shards() {
    const DumpMode mode = plan_.mode;
    if (mode != manifest_.mode && manifest_.mode != DumpMode::kAll &&
        (manifest_.mode != DumpMode::kFullNode || mode != DumpMode::kLocalOnly)) {
      throw PreconditionError(
          "the dump was created in mode {}, so it does not contain the data that mode {} restores; "
          "omit --mode",
          to_string(manifest_.mode), to_string(mode));
    }
    if (!is_single_shard_mode(mode)) {
      if (filter_.shard) {
        throw PreconditionError(
            "--this-shard requires --mode full_node or local_only, but the mode is {}",
            to_string(mode));
      }
      for (const auto& entry : manifest_.object_indexes_by_shard)
        target_by_source_[entry.first] = entry.first;
      return;
    }
    const bool is_single_shard_dump = is_single_shard_mode(manifest_.mode);
    const ShardId first_shard = manifest_.object_indexes_by_shard.begin()->first;
    const ShardId target_shard = filter_.shard.value_or(
        is_single_shard_dump ? first_shard : map_.this_shard.value_or(map_.get_metadata_shard()));
    if (!map_.shards.contains(target_shard)) {
      throw PreconditionError(
          "the shard map has no shard {}; select an existing shard with --this-shard",
          target_shard);
    }
    if (!is_single_shard_dump && !manifest_.object_indexes_by_shard.contains(target_shard)) {
      throw PreconditionError("the dump has no shard {}; select a dumped shard with --this-shard",
                              target_shard);
    }
    target_by_source_[is_single_shard_dump ? first_shard : target_shard] = target_shard;
    single_target_shard_ = target_shard;
  }

  void add_table(size_t table_index, const DumpedTable& table) {
    TableRouting routing;
    for (const auto& [shard, shard_checksum] : table.shard_checksums) {
      if (table.role != TableRole::kShared && !target_by_source_.contains(shard)) continue;
      routing.target_by_source[shard] = single_target_shard_.value_or(shard);
      routing.checksum += shard_checksum.checksum;
    }
    if (routing.target_by_source.empty()) return;
    const bool is_sharded = map_.rules.contains(table.name);
    if (table.role == TableRole::kLocal && !is_sharded &&
        !map_.shared_tables.contains(table.name)) {
      route_to_original_shards(table, routing);
    } else {
      route_by_map(table, routing);
    }
    // A shard that receives other shards' rows gets the maximum AUTO_INCREMENT counter, so that it
    // cannot generate an id that already exists on another shard.
    uint64_t max_auto_increment = 0;
    for (const auto& [shard, target_shard] : routing.target_by_source) {
      max_auto_increment =
          std::max(max_auto_increment, table.shard_checksums.at(shard).next_auto_increment);
    }
    const bool is_repartitioned = changed_tables_.contains(table.name) &&
                                  routing.method != TableRouting::Method::kOriginalShard;
    for (ShardId target_shard : routing.target_shards) {
      const auto target_entry = table.shard_checksums.find(target_shard);
      const bool keeps_auto_increment =
          !is_repartitioned && !single_target_shard_ && target_entry != table.shard_checksums.end();
      plan_.shard_plans[target_shard].tables.push_back(
          {table_index, table.name, table.definition,
           keeps_auto_increment                         ? target_entry->second.next_auto_increment
           : is_optional_item(target_shard, table.name) ? 0
                                                        : max_auto_increment,
           routing.checksum.row_count >= kLargeTableRows, is_repartitioned});
    }
    plan_.routings[table_index] = std::move(routing);
  }

  void route_to_original_shards(const DumpedTable& table, TableRouting& routing) {
    for (const auto& [shard, target_shard] : routing.target_by_source) {
      if (map_.shards.contains(target_shard)) {
        routing.target_shards.push_back(target_shard);
      } else if (table.shard_checksums.at(shard).checksum.row_count > 0) {
        throw PreconditionError(
            "the unsharded table {0} has rows on shard {1}, which is not in the shard map. Exclude "
            "the table "
            "with --skip {0} or --mode sharded_only, or add it to the map",
            table.name, shard);
      }
    }
    if (single_target_shard_ ||
        !table.shard_checksums.contains(manifest_.object_indexes_by_shard.begin()->first))
      return;
    for (ShardId shard : map_.get_shard_ids()) {
      if (manifest_.object_indexes_by_shard.contains(shard)) continue;
      routing.target_shards.push_back(shard);
      plan_.optional_items[shard].insert(table.name);
    }
  }

  void route_by_map(const DumpedTable& table, TableRouting& routing) {
    const auto rule = map_.rules.find(table.name);
    const bool is_shared = map_.shared_tables.contains(table.name);
    routing.method =
        rule == map_.rules.end() ? TableRouting::Method::kBroadcast : TableRouting::Method::kByKey;
    routing.target_shards = single_target_shard_ && table.role != TableRole::kLocal
                                ? std::vector{*single_target_shard_}
                                : map_.get_shard_ids();
    if (!map_routed_tables_.insert(table.name).second) {
      throw PreconditionError(
          "table {0} is in the shard map, but the dump has several definitions of it; remove it "
          "from the map or pass --skip {0}",
          table.name);
    }
    if (table.role == TableRole::kSharded && rule == map_.rules.end()) {
      if (single_target_shard_ && is_shared) {
        throw PreconditionError(
            "table {0} is shared in the shard map, but was sharded in the dump, so one shard has "
            "only some of its rows; pass --skip {0}",
            table.name);
      }
      if (!is_shared && map_.shards.size() > 1) {
        throw PreconditionError(
            "table {0} is sharded in the dump, but is not in the shard map. Add it to the map, or "
            "pass --skip {0}",
            table.name);
      }
    }
    auto has_rows = [&](auto& source) {
      return table.shard_checksums.at(source.first).checksum.row_count > 0;
    };
    if (table.role == TableRole::kLocal && is_shared &&
        std::ranges::count_if(routing.target_by_source, has_rows) > 1) {
      throw PreconditionError(
          "table {} is shared in the shard map, but is unsharded in the dump and has rows on "
          "several shards. Select one shard with "
          "--mode local_only --this-shard",
          table.name);
    }
    if (rule != map_.rules.end())
      routing.key_column_index = find_key_column_index(table, rule->second);
  }

  static size_t find_key_column_index(const DumpedTable& table, const ShardingRule& rule) {
    const auto key_column = std::ranges::find_if(table.columns, [&](auto& column) {
      return mysql::is_same_identifier(column.name, rule.column);
    });
    if (key_column == table.columns.end()) {
      throw PreconditionError(
          "table {} in the dump has no non-generated column {} to use as the sharding key; correct "
          "the shard map",
          table.name, rule.column);
    }
    if (key_column->is_exact_numeric() ? !rule.placement.string_keys.empty()
                                       : !rule.placement.ranges.empty()) {
      throw PreconditionError(
          "the sharding key {}.{} has type {}, but the shard map lists {} keys for it; correct the "
          "shard map",
          table.name, key_column->name, key_column->full_type,
          key_column->is_exact_numeric() ? "string" : "numeric");
    }
    return key_column - table.columns.begin();
  }

  bool is_optional_item(ShardId shard, const std::string& name) const {
    return plan_.optional_items.contains(shard) && plan_.optional_items.at(shard).contains(name);
  }

  void add_objects(ShardId shard, bool uses_own_definer) {
    const bool is_dumped_shard =
        !single_target_shard_ && manifest_.object_indexes_by_shard.contains(shard);
    ShardRestorePlan& shard_plan = plan_.shard_plans[shard];
    for (size_t object_index : manifest_.object_indexes_by_shard.at(
             is_dumped_shard ? shard : target_by_source_.begin()->first)) {
      SchemaObject object = manifest_.objects.at(object_index);
      const bool is_included =
          object.is_trigger()
              ? !filter_.is_tables_only && shard_plan.find_table(object.table) != nullptr
              : filter_.includes_objects() && single_target_shard_.value_or(shard) == shard;
      if (!is_included || filter_.skipped_names.contains(object.name)) continue;
      if (uses_own_definer) object.definer.clear();
      if (!is_dumped_shard && !single_target_shard_ && !object.is_trigger())
        plan_.optional_items[shard].insert(object.get_label());
      shard_plan.objects.push_back(std::move(object));
    }
  }

  const DumpManifest& manifest_;
  const ShardMap& map_;
  DumpFilter filter_;
  const std::set<std::string> changed_tables_;
  // Maps each dumped shard that is restored to its target shard.
  std::map<ShardId, ShardId> target_by_source_;
  std::optional<ShardId> single_target_shard_;
  std::set<std::string> map_routed_tables_;
  RestorePlan plan_;
};

}  // namespace

constexpr auto get_json_fields(std::type_identity<StagedTable>) {
  return std::tuple{JsonField{"number", &StagedTable::table_index},
                    JsonField{"name", &StagedTable::name},
                    JsonField{"definition", &StagedTable::definition},
                    JsonField{"next_id", &StagedTable::next_auto_increment},
                    JsonField{"large", &StagedTable::is_large},
                    JsonField{"moved", &StagedTable::is_repartitioned}};
}

constexpr auto get_json_fields(std::type_identity<ShardRestorePlan>) {
  return std::tuple{JsonField{"subject", &ShardRestorePlan::job_key},
                    JsonField{"identity", &ShardRestorePlan::fingerprint},
                    JsonField{"tables", &ShardRestorePlan::tables},
                    JsonField{"objects", &ShardRestorePlan::objects}};
}

std::string ShardRestorePlan::serialize() const { return to_cbor(*this); }

ShardRestorePlan ShardRestorePlan::deserialize(std::string_view bytes) {
  return from_cbor<ShardRestorePlan>(bytes, "the stored plan of an unfinished restore");
}

const StagedTable* ShardRestorePlan::find_table(const std::string& table) const {
  const auto it = std::ranges::find(tables, table, &StagedTable::name);
  return it == tables.end() ? nullptr : &*it;
}

RestorePlan RestorePlan::build(const DumpManifest& manifest, const ShardMap& map, DumpFilter filter,
                               bool uses_own_definer) {
  return RestorePlanner(manifest, map, std::move(filter)).build_plan(uses_own_definer);
}

uint64_t RestorePlan::get_row_count() const {
  uint64_t total_row_count = 0;
  for (const auto& [table_index, routing] : routings) total_row_count += routing.checksum.row_count;
  return total_row_count;
}

}  // namespace shunt::sharding::backup
