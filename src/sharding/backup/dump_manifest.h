#pragma once

#include "mysql/chunking/row_hasher.h"
#include "sharding/backup/schema_object.h"
#include "sharding/map/shard_map.h"

namespace shunt::sharding::backup {

enum class DumpMode { kAll, kFullNode, kShardedOnly, kLocalOnly };
DumpMode parse_mode(std::string_view text);  // Throws PreconditionError for an unknown name.
std::string_view to_string(DumpMode mode);
inline bool is_single_shard_mode(DumpMode mode) {
  return mode == DumpMode::kFullNode || mode == DumpMode::kLocalOnly;
}

enum class TableRole { kSharded, kShared, kLocal };

// Selects the tables and schema objects that a dump or a restore includes.
struct DumpFilter {
  std::optional<DumpMode> mode;
  std::optional<ShardId> shard;         // Applies only to the single-shard modes.
  std::set<std::string> skipped_names;  // The tables and objects given with --skip.
  bool is_tables_only = false;

  bool includes_table(const std::string& table, TableRole role) const;
  // Returns true if views, routines and events are included. Triggers are included with their
  // table.
  bool includes_objects() const { return !is_tables_only && mode != DumpMode::kShardedOnly; }
};

// The AUTO_INCREMENT counter and the row checksum of one table on one shard.
struct ShardChecksum {
  uint64_t next_auto_increment = 0;
  Checksum checksum;
};

// A table in a dump. An unsharded table has one DumpedTable for each distinct definition that it
// has on the shards.
struct DumpedTable {
  std::string name;
  TableRole role = TableRole::kLocal;
  std::string definition;  // The CREATE TABLE statement without the AUTO_INCREMENT counter.
  std::vector<mysql::Column> columns;
  std::map<ShardId, ShardChecksum> shard_checksums;  // A shared table has exactly one entry.
};

// The metadata of a dump: everything in the file except the rows.
struct DumpManifest {
  std::string id;
  std::string snapshot_time;  // The time is in UTC.
  DumpMode mode = DumpMode::kAll;
  std::string map_json;  // The shard map, serialized as JSON.
  std::vector<DumpedTable> tables;
  std::vector<SchemaObject> objects;
  // Maps each dumped shard to the indexes into `objects` of its schema objects.
  std::map<ShardId, std::vector<size_t>> object_indexes_by_shard;

  uint64_t get_row_count() const;
  std::string serialize() const;
  // Throws PreconditionError if `bytes` is corrupt.
  static DumpManifest deserialize(std::string_view bytes);
};

}  // namespace shunt::sharding::backup
