#include "sharding/reshard/map_diff.h"

#include <format>

#include "mysql/sql/dialect.h"

namespace shunt::sharding {
namespace {

using ShardPairs = std::set<std::pair<ShardId, ShardId>>;

void add_cross_product(ShardPairs& shard_pairs, const std::vector<ShardId>& source_shards,
                       const std::vector<ShardId>& target_shards) {
  for (ShardId source_shard : source_shards) {
    for (ShardId target_shard : target_shards) shard_pairs.emplace(source_shard, target_shard);
  }
}

// The owner of a numeric key changes only at a range boundary, so only boundary keys are examined.
void add_numeric_key_pairs(ShardPairs& shard_pairs, const Placement& old_placement,
                           const Placement& new_placement, Decimal key_step) {
  for (const Placement* placement : {&old_placement, &new_placement}) {
    for (const KeyRange& range : placement->ranges) {
      for (Decimal key :
           {range.min_key.round_up(key_step), range.max_key.round_down(key_step) + key_step}) {
        shard_pairs.emplace(old_placement.get_owner(key), new_placement.get_owner(key));
      }
    }
  }
}

// A string key that only the old map lists may be equal, under the column's collation, to a key
// that only the new map lists. Every combination of their shards is therefore added.
void add_string_key_pairs(ShardPairs& shard_pairs, const Placement& old_placement,
                          const Placement& new_placement) {
  ShardSet source_shards(old_placement.default_shard);
  ShardSet target_shards(new_placement.default_shard);
  for (const auto& [string_key, shard] : old_placement.string_keys) {
    const auto new_entry = new_placement.string_keys.find(string_key);
    new_entry == new_placement.string_keys.end()
        ? source_shards.add(shard)
        : void(shard_pairs.emplace(shard, new_entry->second));
  }
  for (const auto& [string_key, shard] : new_placement.string_keys) {
    if (!old_placement.string_keys.contains(string_key)) target_shards.add(shard);
  }
  add_cross_product(shard_pairs, source_shards.to_vector(), target_shards.to_vector());
}

ShardPairs compute_shard_pairs(const ShardingRule& old_rule, const ShardingRule& new_rule,
                               Decimal key_step) {
  ShardPairs shard_pairs;
  if (mysql::is_same_identifier(old_rule.column, new_rule.column)) {
    add_numeric_key_pairs(shard_pairs, old_rule.placement, new_rule.placement, key_step);
    add_string_key_pairs(shard_pairs, old_rule.placement, new_rule.placement);
  } else {
    add_cross_product(shard_pairs, old_rule.placement.get_owners().to_vector(),
                      new_rule.placement.get_owners().to_vector());
  }
  return shard_pairs;
}

}  // namespace

std::set<std::pair<ShardId, std::string>> get_affected_shard_tables(
    const std::vector<RowMove>& row_moves) {
  std::set<std::pair<ShardId, std::string>> shard_tables;
  for (const RowMove& row_move : row_moves)
    shard_tables.insert(
        {{row_move.source_shard, row_move.table}, {row_move.target_shard, row_move.table}});
  return shard_tables;
}

std::vector<RowMove> MapDiff::compute_row_moves(
    const std::function<Decimal(const std::string&)>& get_key_step) const {
  const bool is_single_shard = old_map.shards.size() == 1;
  std::vector<RowMove> row_moves;
  for (const auto& [table, rule] : new_map.rules) {
    ShardPairs shard_pairs;
    if (is_single_shard) {
      add_cross_product(shard_pairs, old_map.get_shard_ids(),
                        rule.placement.get_owners().to_vector());
    } else if (const auto old_rule = old_map.rules.find(table); old_rule != old_map.rules.end()) {
      shard_pairs = compute_shard_pairs(old_rule->second, rule, get_key_step(table));
    }
    for (auto [source_shard, target_shard] : shard_pairs) {
      if (source_shard != target_shard) row_moves.push_back({table, source_shard, target_shard});
    }
  }
  for (const std::string& table : new_map.shared_tables) {
    if (!is_single_shard && !old_map.shared_tables.contains(table)) continue;
    for (ShardId target_shard : new_map.get_shard_ids()) {
      if (!old_map.shards.contains(target_shard))
        row_moves.push_back({table, old_map.get_metadata_shard(), target_shard});
    }
  }
  return row_moves;
}

std::vector<std::string> MapDiff::get_reclassified_tables() const {
  std::vector<std::string> tables;
  for (const std::string& table : old_map.get_changed_tables(new_map)) {
    const bool is_sharded = new_map.rules.contains(table);
    const bool is_shared = new_map.shared_tables.contains(table);
    if (is_sharded == old_map.rules.contains(table) &&
        is_shared == old_map.shared_tables.contains(table))
      continue;
    if (old_map.shards.size() > 1 || !(is_sharded || is_shared)) tables.push_back(table);
  }
  return tables;
}

std::map<ShardId, Shard> MapDiff::get_all_shards() const {
  auto shards = new_map.shards;
  shards.insert(old_map.shards.begin(), old_map.shards.end());
  return shards;
}

std::string MapDiff::build_row_filter(const RowMove& row_move) const {
  return std::format("{} AND {}",
                     build_ownership_predicate(old_map, row_move.table, row_move.source_shard),
                     build_ownership_predicate(new_map, row_move.table, row_move.target_shard));
}

std::string build_ownership_predicate(const ShardMap& map, const std::string& table, ShardId shard,
                                      std::string_view row_prefix) {
  const auto rule = map.rules.find(table);
  if (rule == map.rules.end()) return map.shards.contains(shard) ? "TRUE" : "FALSE";
  return rule->second.placement.build_owned_predicate(
      shard, std::string(row_prefix) + mysql::quote_identifier(rule->second.column));
}

ShardMap make_single_shard_map(ShardMap map, ShardId shard) {
  std::erase_if(map.shards, [&](const auto& entry) { return entry.first != shard; });
  for (auto& [table, rule] : map.rules) rule.placement = {shard};
  return map;
}

}  // namespace shunt::sharding
