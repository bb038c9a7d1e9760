#pragma once

#include "sharding/metadata/shard_connections.h"

namespace shunt::sharding::backup {

// Returns true if `name` is one of shunt's internal tables or triggers, which are never dumped or
// restored.
inline bool is_internal_name(std::string_view name) { return name.starts_with(kInternalPrefix); }

// The shard map of the database that is dumped or restored, and connections to each shard's
// writable node.
class BackupContext {
 public:
  // Throws PreconditionError if the shards cannot be used with `file_map` and `accounts`.
  BackupContext(const ShardMap& file_map, Accounts accounts);

  // Returns the active map, or `file_map` if the shards store no map.
  const ShardMap& get_map() const { return map_; }

  ShardConnections& get_connections() { return connections_; }
  mysql::ConnectionPool& get_pool(ShardId shard) { return connections_.get_pool(shard); }

  // Throws PreconditionError if the active map has changed since it was read, or if a reshard or
  // schema change is unfinished.
  void require_no_pending_change(mysql::Connection& connection) const;

  // Runs `action` while the routers are paused on the tables in `table_mask`, and retries it after
  // a TransactionConflictError or QueryLimitError. Clients are blocked meanwhile, so `action`
  // receives a time budget for its own waits. Throws NonRetryableError after one minute of retries.
  void run_with_write_pause(TableMask table_mask, const std::function<void(milliseconds)>& action,
                            const std::stop_token& stop_token);
  // Increments the restore count in each shard's metadata, which makes routers discard query
  // results that are in flight. Call it from an action of run_with_write_pause().
  void increment_restore_count();
  // Notifies the routers that table definitions have changed. One lease later, no router uses the
  // old definitions. It may be called from an action of run_with_write_pause(). Returns false if
  // the shards have no metadata, in which case no router exists.
  bool publish_schema_change();

 private:
  const Accounts accounts_;
  const std::optional<ShardMetadata> active_metadata_;
  const ShardMap map_;
  ShardConnections connections_;
  // This client is set only during run_with_write_pause(), and holds the cluster lock.
  std::optional<AdminClient> pause_admin_client_;
};

}  // namespace shunt::sharding::backup
