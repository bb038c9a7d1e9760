#pragma once

#include "sharding/map/accounts.h"
#include "sharding/metadata/shard_metadata.h"

namespace shunt::sharding {

// Connects to `node` with shunt's administrative account and a 24-hour idle timeout. Throws
// RetryableError or mysql::QueryError.
mysql::Connection connect_as_admin(const Accounts& accounts, const Url& node);

// Calls `action` until it returns without a RetryableError. After `timeout`, rethrows the last one
// as a PreconditionError.
void retry_until_timeout(const std::function<void()>& action, milliseconds timeout,
                         const std::stop_token& stop_token);

// Administrative connections to the writable node of each shard, for cluster-wide changes. Each
// shard's connection may be used by one thread at a time.
class AdminClient {
 public:
  AdminClient(const std::map<ShardId, Shard>& shards, const Accounts& accounts);

  // Returns the connection to `shard`, and connects if necessary. It never reopens the connection
  // that acquired the cluster lock. Throws RetryableError unless exactly one node is writable, and
  // mysql::QueryError if a server rejects a query.
  mysql::Connection& get_connection(ShardId shard);
  std::vector<ShardId> get_shard_ids() const;
  // Blocks until each shard has a writable node. Throws PreconditionError after `timeout`.
  void wait_for_writable_nodes(milliseconds timeout, const std::stop_token& stop_token);

  // Acquires the cluster lock on `metadata_shard`. The lock is released when this object is
  // destroyed, or when its connection is idle for `idle_timeout`. Returns false if another session
  // holds the lock throughout `timeout`.
  bool try_lock_cluster(ShardId metadata_shard, milliseconds timeout,
                        milliseconds idle_timeout = std::chrono::hours(24));

  // Calls try_lock_cluster() with the timeouts of `map`. Throws RetryableError if that fails.
  void lock_cluster(const ShardMap& map);
  // Reads the metadata of `shard`. Throws NonRetryableError if the shard has none.
  ShardMetadata get_metadata(ShardId shard);
  void update_metadata(ShardId shard, const std::function<void(ShardMetadata&)>& modify_metadata);

  // Completes or rolls back, on the reachable shards, a change that the previous lock holder left
  // unfinished. `known_metadata` has the latest map that the caller has seen. Returns the metadata
  // of `metadata_shard`. Requires the cluster lock.
  ShardMetadata recover_pending_change(ShardId metadata_shard, const ShardMetadata& known_metadata);

  // Increments the schema epoch of `authoritative_metadata`, which is the metadata shard's, and
  // stores it. Then propagates the epoch to the other `shards`, and returns whether all were
  // reachable. After kLeaseDuration, no router uses the old table definitions. Requires the cluster
  // lock.
  bool publish_schema_epoch(ShardMetadata& authoritative_metadata,
                            const std::vector<ShardId>& shards);

 private:
  struct ShardSession {
    std::vector<Url> nodes;
    std::optional<mysql::Connection> connection;
  };

  void recover_shard(ShardId shard, ShardMetadata shard_metadata,
                     const ShardMetadata& active_metadata, bool is_authoritative);

  const Accounts& accounts_;
  std::map<ShardId, ShardSession> sessions_;
  std::optional<ShardId> locked_shard_;
};

}  // namespace shunt::sharding
