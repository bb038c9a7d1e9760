#pragma once

#include "sharding/map/shard_map.h"

// Computes the differences between two shard maps, without querying any server.
namespace shunt::sharding {

// The rows of `table` that move from `source_shard` to `target_shard`. The rows of a shared table
// are only copied, and remain on `source_shard`.
struct RowMove {
  std::string table;
  ShardId source_shard{};
  ShardId target_shard{};

  auto operator<=>(const RowMove&) const = default;
};

// Returns a (shard, table) pair for the source and for the target of each of `row_moves`.
std::set<std::pair<ShardId, std::string>> get_affected_shard_tables(
    const std::vector<RowMove>& row_moves);

// The shard maps before and after a reshard.
struct MapDiff {
  ShardMap old_map;
  ShardMap new_map;

  // Returns the row moves that transform `old_map` into `new_map`. `get_key_step` returns the
  // smallest difference between two numeric keys of a table. Only the server's collation determines
  // which string keys are equal, so a move of string keys may match no rows.
  std::vector<RowMove> compute_row_moves(
      const std::function<Decimal(const std::string&)>& get_key_step) const;
  // Returns the tables that become, or cease to be, sharded or shared. Their rows are not moved, so
  // they must already be on the correct shards.
  std::vector<std::string> get_reclassified_tables() const;
  // Returns the shards of both maps. A shard that is in both has its addresses from `new_map`.
  std::map<ShardId, Shard> get_all_shards() const;
  // Returns the SQL condition that selects the rows of `row_move`.
  std::string build_row_filter(const RowMove& row_move) const;
};

// Returns the SQL condition that is true for the rows of `table` that `map` assigns to `shard`. For
// other rows it is false or NULL. `row_prefix` is empty or a column qualifier such as "NEW.".
std::string build_ownership_predicate(const ShardMap& map, const std::string& table, ShardId shard,
                                      std::string_view row_prefix = "");

// Returns `map` with `shard` as its only shard and as the owner of all keys.
ShardMap make_single_shard_map(ShardMap map, ShardId shard);

}  // namespace shunt::sharding
