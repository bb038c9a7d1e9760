#pragma once

#include <format>

#include "sharding/backup/dump_manifest.h"

// Plans which shards receive each table of a dump under a shard map. Planning queries no server.
namespace shunt::sharding::backup {

// A table that is loaded on one shard under a staging name, and then renamed to `name`.
struct StagedTable {
  size_t table_index = 0;  // An index into DumpManifest::tables.
  std::string name;
  std::string definition;
  uint64_t next_auto_increment = 0;
  bool is_large = false;  // If true, non-unique indexes are built after the load.
  // True if the map places the rows differently than the dump's map.
  bool is_repartitioned = false;

  std::string get_staging_name() const { return std::format("_shunt_restore_{}", table_index); }
  std::string get_replaced_name() const { return std::format("_shunt_replaced_{}", table_index); }
};

constexpr uint64_t kShardPlanFormatVersion = 1;

// The tables and objects to restore on one shard. The shard stores its plan until the restore ends.
struct ShardRestorePlan {
  std::string job_key;      // Identifies the job that owns the plan.
  std::string fingerprint;  // A hash of the dump id, the shard map and the filter.
  std::vector<StagedTable> tables;
  std::vector<SchemaObject> objects;

  const StagedTable* find_table(const std::string& table) const;
  std::string serialize() const;
  // Throws PreconditionError if `bytes` is corrupt.
  static ShardRestorePlan deserialize(std::string_view bytes);
};

// Describes how the rows of one dumped table are distributed to the target shards.
struct TableRouting {
  enum class Method { kByKey, kBroadcast, kOriginalShard };
  Method method = Method::kOriginalShard;
  // Maps each dumped shard whose rows are restored to its target shard under kOriginalShard.
  std::map<ShardId, ShardId> target_by_source;
  std::vector<ShardId> target_shards;
  size_t key_column_index = 0;  // An index into DumpedTable::columns.
  Checksum checksum;            // The combined checksum of the source shards' rows.

  size_t get_copy_count() const { return method == Method::kBroadcast ? target_shards.size() : 1; }
};

struct RestorePlan {
  DumpMode mode = DumpMode::kAll;
  std::map<size_t, TableRouting> routings;          // The key is the table index.
  std::map<ShardId, ShardRestorePlan> shard_plans;  // Has an entry for each shard of the map.
  // For each shard that is not in the dump, the items that are created only if they do not exist
  // there: the names of unsharded tables, which are created empty, and the labels of objects.
  std::map<ShardId, std::set<std::string>> optional_items;

  // If `uses_own_definer`, the restoring account becomes the definer of all objects. Throws
  // PreconditionError if the dump is incompatible with `map` or `filter`.
  static RestorePlan build(const DumpManifest& manifest, const ShardMap& map, DumpFilter filter,
                           bool uses_own_definer);

  uint64_t get_row_count() const;
};

}  // namespace shunt::sharding::backup
