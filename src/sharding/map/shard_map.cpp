#include "sharding/map/shard_map.h"

#include <format>
#include <ranges>

#include "base/json.h"
#include "base/strings.h"
#include "mysql/sql/dialect.h"

namespace shunt::sharding {
namespace {

std::string to_json_string(const std::string& string_value) {
  return nlohmann::json(string_value).dump();
}

// Serializes the keys of `placement` without the JSON library, which would round the decimals.
std::string serialize_keys(const Placement& placement) {
  std::map<ShardId, std::vector<std::string>> values_by_shard;
  for (const auto& [min_key, max_key, shard] : placement.ranges) {
    values_by_shard[shard].push_back(
        min_key == max_key
            ? min_key.to_string()
            : std::format(R"({{"range":[{},{}]}})", min_key.to_string(), max_key.to_string()));
  }
  for (const auto& [string_value, shard] : placement.string_keys)
    values_by_shard[shard].push_back(to_json_string(string_value));
  return join_strings(values_by_shard, ",", [](auto& entry) {
    return std::format(R"({{"shard_id":{},"values":[{}]}})", entry.first,
                       join_strings(entry.second, ","));
  });
}

// Returns an SQL predicate for whether `shard` owns `key`, negated unless `is_owned`. The default
// shard's predicate excludes the other shards' keys; any other shard's lists its own keys.
std::string build_key_predicate(const Placement& placement, ShardId shard, const std::string& key,
                                bool is_owned) {
  const bool is_default = shard == placement.default_shard;
  std::vector<std::string> conditions;
  for (const KeyRange& range : placement.ranges) {
    if ((range.shard == shard) == is_default) continue;
    conditions.push_back(std::format("{} BETWEEN {} AND {}", key, range.min_key.to_string(),
                                     range.max_key.to_string()));
  }
  std::vector<std::string> literals;
  for (const auto& [string_value, owner] : placement.string_keys) {
    if ((owner == shard) != is_default) literals.push_back(mysql::quote_literal(string_value));
  }
  if (!literals.empty())
    conditions.push_back(std::format("{} IN ({})", key, join_strings(literals, ", ")));
  if (conditions.empty()) return is_default == is_owned ? "TRUE" : "FALSE";
  const std::string listed_keys_predicate = "(" + join_strings(conditions, " OR ") + ")";
  return is_default == is_owned ? std::format("({} IS NULL OR NOT {})", key, listed_keys_predicate)
                                : listed_keys_predicate;
}

}  // namespace

std::vector<ShardId> ShardSet::to_vector() const {
  std::vector<ShardId> shards;
  for (size_t shard_index = 0, shard_count = bits_.count(); shards.size() < shard_count;
       ++shard_index) {
    if (bits_[shard_index]) shards.push_back(static_cast<ShardId>(shard_index));
  }
  return shards;
}

std::string format_shard_list(const std::vector<ShardId>& shards) {
  return (shards.size() == 1 ? "shard " : "shards ") +
         join_strings(shards, ", ", [](ShardId shard) { return std::format("{}", shard); });
}

ShardId Placement::get_owner(Decimal key) const {
  const auto range = std::ranges::lower_bound(ranges, key, {}, &KeyRange::max_key);
  return range != ranges.end() && range->min_key <= key ? range->shard : default_shard;
}

ShardSet Placement::get_owners(Decimal min_key, Decimal max_key, Decimal step) const {
  ShardSet owner_shards;
  Decimal next_key = min_key.round_up(step);
  for (auto range = std::ranges::lower_bound(ranges, next_key, {}, &KeyRange::max_key);
       range != ranges.end() && range->min_key <= max_key && next_key <= max_key; ++range) {
    if (next_key < range->min_key) owner_shards.add(default_shard);
    next_key = std::max(next_key, range->min_key.round_up(step));
    if (next_key > std::min(range->max_key, max_key)) continue;
    owner_shards.add(range->shard);
    next_key = range->max_key.round_down(step) + step;
  }
  if (next_key <= max_key) owner_shards.add(default_shard);
  return owner_shards;
}

ShardSet Placement::get_owners() const {
  ShardSet owner_shards(default_shard);
  for (const KeyRange& range : ranges) owner_shards.add(range.shard);
  for (const auto& [string_value, shard] : string_keys) owner_shards.add(shard);
  return owner_shards;
}

std::string Placement::build_owned_predicate(ShardId shard, const std::string& key) const {
  return build_key_predicate(*this, shard, key, true);
}

std::string Placement::build_not_owned_predicate(ShardId shard, const std::string& key) const {
  return build_key_predicate(*this, shard, key, false);
}

std::vector<ShardId> ShardMap::get_shard_ids() const {
  return shards | std::views::keys | std::ranges::to<std::vector>();
}

std::string ShardMap::get_metadata_location() const {
  const Url& node = shards.at(get_metadata_shard()).nodes.front();
  return node.get_address() + node.path;
}

std::vector<std::string> ShardMap::get_table_names() const {
  std::vector<std::string> table_names(shared_tables.begin(), shared_tables.end());
  table_names.append_range(rules | std::views::keys);
  return table_names;
}

std::set<std::string> ShardMap::get_changed_tables(const ShardMap& new_map) const {
  auto has_same_placement = [&](const std::string& table) {
    const auto old_rule = rules.find(table);
    const auto new_rule = new_map.rules.find(table);
    if (old_rule == rules.end() || new_rule == new_map.rules.end()) {
      return shared_tables.contains(table) && new_map.shared_tables.contains(table);
    }
    return old_rule->second.column == new_rule->second.column &&
           old_rule->second.placement == new_rule->second.placement;
  };
  const bool has_same_shards = get_shard_ids() == new_map.get_shard_ids();
  std::set<std::string> changed_tables;
  for (const ShardMap* map : {this, &new_map}) {
    for (const std::string& table : map->get_table_names()) {
      if (!has_same_shards || !has_same_placement(table)) changed_tables.insert(table);
    }
  }
  return changed_tables;
}

std::string ShardMap::to_json() const {
  auto serialize_rule = [](auto& entry) {
    return std::format(R"({{"namespace":{},"index":{},"default_shard":{},"keys":[{}]}})",
                       to_json_string(entry.first), to_json_string(entry.second.column),
                       entry.second.placement.default_shard,
                       serialize_keys(entry.second.placement));
  };
  auto serialize_node = [](const Url& url) {
    return to_json_string(url.scheme + "://" + url.get_address() + "/" +
                          percent_encode(url.path.substr(1)));
  };
  auto serialize_shard = [&](auto& entry) {
    return std::format(R"({{"shard_id":{},"dsns":[{}]}})", entry.first,
                       join_strings(entry.second.nodes, ",", serialize_node));
  };
  return std::format(
      R"({{"version":1,"namespaces":[{}],"shared":[{}],"shards":[{}],"reconnect_timeout_msec":{},)"
      R"("shards_awaiting_timeout_sec":{},"config_rollback_timeout_sec":{}}})",
      join_strings(rules, ",", serialize_rule), join_strings(shared_tables, ",", to_json_string),
      join_strings(shards, ",", serialize_shard), reconnect_timeout.count(),
      shard_wait_timeout.count() / 1000, rollback_timeout.count() / 1000);
}

}  // namespace shunt::sharding
