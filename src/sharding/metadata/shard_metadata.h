#pragma once

#include "mysql/client/connection.h"
#include "sharding/map/shard_map.h"
#include "sharding/metadata/table_mask.h"

namespace shunt::sharding {

// The name prefix of shunt's internal tables, triggers and variables.
constexpr std::string_view kInternalPrefix = "_shunt_";
// The name prefix of the triggers that reject rows whose keys have moved to another shard.
constexpr std::string_view kGuardTriggerPrefix = "_shunt_guard";
// The table in each shard's database whose single row stores the ShardMetadata.
constexpr std::string_view kMetadataTable = "_shunt_shards";
// The table on the metadata shard that stores the WritePause request and each router's heartbeat.
constexpr std::string_view kPauseTable = "_shunt_holds";
// The table that exists during resharding. The `closed` column of its single row is true when rows
// that are moving to another shard may no longer be written.
constexpr std::string_view kFenceTable = "_shunt_fence";
// The prefix of the error that a shard's trigger signals for a row that another shard owns.
constexpr std::string_view kFenceMessage = "shunt: by the live map";

// A router reads each node's metadata every kPollInterval, and uses a node only within
// kLeaseDuration of the last read. So after a metadata write followed by wait_for_lease_expiry(),
// every router that still uses the node has seen the write.
constexpr milliseconds kPollInterval(200);
constexpr milliseconds kLeaseDuration(1000);
void wait_for_lease_expiry();

// A DDL statement that has not yet been applied on every shard.
struct SchemaChange {
  std::string sql;
  std::vector<std::string> tables;
  std::vector<ShardId> completed_shards;
  // The schema of `tables` on the next shard, stored before `sql` is sent to it. If it is set after
  // a crash, recovery compares it with that shard's current schema to tell whether `sql` was
  // applied.
  std::optional<std::string> schema_before_ddl;
};

// Maps a table name to a set of shards.
using TableShards = std::map<std::string, std::set<ShardId>>;

// Describes a map change that moves rows. It is stored from the first step to the last.
struct ReshardRecord {
  std::string id;
  uint64_t source_version = 0;  // The version of `source_map`.
  std::string source_map;
  std::string target_map;
  TableShards guarded_shards;  // The shards that already had guard triggers before this resharding.
};

// The cluster state that each shard stores in kMetadataTable.
struct ShardMetadata {
  std::string revision;  // It changes on every write, and is empty before the first write.
  std::string cluster_id;
  ShardId shard{};
  uint64_t version = 0;              // The map version, or 0 until this shard belongs to a map.
  std::string map_json;              // The active map, as returned by ShardMap::to_json().
  std::string candidate_map;         // The next map's JSON, while that map is being applied.
  uint64_t schema_epoch = 0;         // It increases with each schema change.
  TableMask pending_pause_mask = 0;  // The tables for which a WritePause has been announced.
  bool is_fenced = false;            // The fence has been closed for the switch to `candidate_map`.

  std::optional<ReshardRecord> reshard;
  // Identifies the only job run that may write for `reshard`. It is stored in the `run` column.
  std::string fencing_token;
  // The shards that may hold rows that the map assigns to another shard. It changes only together
  // with `schema_epoch`.
  TableShards misplaced_row_shards;
  uint64_t reshard_count = 0;  // The number of resharding operations that have started.
  // It increases after a restore has removed the old tables from all shards, and before it installs
  // the new tables on any shard.
  uint64_t restore_count = 0;

  std::optional<SchemaChange> schema_change;  // It is set only on the metadata shard.

  ShardMap parse_active_map() const;
};

// Returns nullopt if the node has no metadata. Throws PreconditionError if its format is newer than
// this version supports, and NonRetryableError if it is corrupt.
std::optional<ShardMetadata> read_metadata(mysql::Connection& connection);
// Returns ShardMetadata::revision, or an empty string if the node has no metadata.
std::string read_revision(mysql::Connection& connection);
// Stores `metadata` and assigns it a new revision. Throws RetryableError if another session has
// written the metadata since it was read.
void write_metadata(mysql::Connection& connection, ShardMetadata& metadata);

// Returns an SQL expression for the name of the user-level lock for `purpose`. The name is specific
// to the session's current database.
std::string build_lock_name_sql(std::string_view purpose);
bool is_read_only(mysql::Connection& connection);

}  // namespace shunt::sharding
