#pragma once

#include "sharding/metadata/shard_connections.h"
#include "sharding/metadata/write_pause.h"
#include "sharding/reshard/map_diff.h"

// Builds and installs the triggers that a reshard uses.
//
// Capture triggers exist while rows move. On a source shard they take a shared lock on the fence
// row and log the primary key of each moving row that any client writes. Once the fence is closed,
// they reject the write. On a target shard they reject client writes to the copies.
//
// Guard triggers replace them on a source shard after the cutover. They reject writes to rows that
// the shard does not own, and writes from routers that use an older map.
namespace shunt::sharding {

// Maps a trigger name to its CREATE TRIGGER statement.
using TriggerDefinitions = std::map<std::string, std::string>;
// Maps a (shard, table) pair to the triggers that the table must have.
using TriggerPlan = std::map<std::pair<ShardId, std::string>, TriggerDefinitions>;

// Returns the name of the change log of `table`. Its columns are `seq`, `session`, and k0, k1...
// for the primary key.
std::string get_log_table_name(const std::string& table);
std::string build_log_table_ddl(const mysql::Table& table);
std::vector<mysql::Column> get_primary_key_columns(const mysql::Table& table);

// `version` is the version of the map that is live after the cutover. A shard that is only a target
// gets no INSERT trigger, which would slow the copy, unless `was_guarded` says that it had guard
// triggers.
TriggerDefinitions build_capture_triggers(const MapDiff& map_diff, uint64_t version,
                                          const mysql::Table& table, ShardId shard, bool is_source,
                                          bool was_guarded);
TriggerDefinitions build_guard_triggers(const ShardMap& map, uint64_t version,
                                        const std::string& table, ShardId shard);

std::set<std::string> list_internal_triggers(ShardConnections& connections, ShardId shard,
                                             const std::string& table);
// Creates and drops triggers until the internal triggers of each table match `trigger_plan`. New
// triggers are created before old ones are dropped.
void reconcile_triggers(const TriggerPlan& trigger_plan, ShardConnections& connections,
                        WritePause& write_pause, milliseconds timeout,
                        const std::stop_token& stop_token);

}  // namespace shunt::sharding
