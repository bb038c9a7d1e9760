#pragma once

#include <bitset>
#include <format>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "base/url.h"
#include "base/wait.h"
#include "sharding/map/decimal.h"

namespace shunt::sharding {

enum class ShardId : int {};
constexpr int kMaxShardId = 999;

class ShardSet {
 public:
  ShardSet() = default;
  explicit ShardSet(ShardId shard) { add(shard); }

  void add(ShardId shard) { bits_.set(std::to_underlying(shard)); }
  bool contains(ShardId shard) const { return bits_.test(std::to_underlying(shard)); }
  void operator|=(const ShardSet& other) { bits_ |= other.bits_; }
  void operator&=(const ShardSet& other) { bits_ &= other.bits_; }
  bool operator==(const ShardSet&) const = default;
  std::vector<ShardId> to_vector() const;

 private:
  std::bitset<kMaxShardId + 1> bits_;
};

// Formats `shards` for a message, as "shard 1" or "shards 0, 2".
std::string format_shard_list(const std::vector<ShardId>& shards);

struct KeyRange {
  Decimal min_key;
  Decimal max_key;  // The bound is inclusive.
  ShardId shard{};

  bool operator==(const KeyRange&) const = default;
};

// Maps each value of a sharding key to a shard. At most one of `ranges` and `string_keys` is
// non-empty. Unlisted keys and NULL belong to `default_shard`.
struct Placement {
  ShardId default_shard{};
  std::vector<KeyRange> ranges;  // The ranges are sorted and disjoint.
  std::map<std::string, ShardId, std::less<>> string_keys;

  ShardId get_owner(Decimal key) const;
  // Returns the shards that own a multiple of `step` in [`min_key`, `max_key`].
  ShardSet get_owners(Decimal min_key, Decimal max_key, Decimal step) const;
  ShardSet get_owners() const;
  // These return SQL predicates that are true if `shard` owns, or does not own, the value of the
  // SQL expression `key`. Otherwise they evaluate to FALSE or NULL.
  std::string build_owned_predicate(ShardId shard, const std::string& key) const;
  std::string build_not_owned_predicate(ShardId shard, const std::string& key) const;
  bool operator==(const Placement&) const = default;
};

struct ShardingRule {
  std::string column;
  Placement placement;
  int line_number = 0;
};

struct Shard {
  std::vector<Url> nodes;
  int line_number = 0;

  std::string get_database() const { return nodes.front().path.substr(1); }
};

// The cluster's configuration: its shards, and how each table is distributed among them.
struct ShardMap {
  std::map<std::string, ShardingRule, std::less<>> rules;  // The key is the table name.
  std::set<std::string, std::less<>> shared_tables;
  std::map<ShardId, Shard> shards;
  std::optional<ShardId> this_shard;
  milliseconds reconnect_timeout{3000};
  milliseconds shard_wait_timeout{30'000};
  milliseconds rollback_timeout{30'000};

  std::vector<ShardId> get_shard_ids() const;
  // Returns the lowest shard ID. That shard's metadata is the commit point of cluster-wide changes.
  ShardId get_metadata_shard() const { return shards.begin()->first; }
  // Returns "host:port/database" of the metadata shard's first node, for use in a job key.
  std::string get_metadata_location() const;
  // Returns the names of all sharded and shared tables.
  std::vector<std::string> get_table_names() const;
  // Returns the tables whose placement differs in `new_map`, or all tables if its shard IDs differ.
  std::set<std::string> get_changed_tables(const ShardMap& new_map) const;
  // Serializes the map in the map file's format, omitting credentials and `this_shard`.
  std::string to_json() const;
};

}  // namespace shunt::sharding

template <>
struct std::formatter<shunt::sharding::ShardId> : std::formatter<int> {
  auto format(shunt::sharding::ShardId shard, auto& context) const {
    return std::formatter<int>::format(std::to_underlying(shard), context);
  }
};
