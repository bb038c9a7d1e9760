#pragma once

#include "sharding/metadata/xa_log.h"
#include "sharding/topology/topology_monitor.h"

namespace shunt::sharding {

// Commits or rolls back the prepared XA branches left by a crashed router or a restarted shard,
// according to the coordinator shard's commit record, and purges commit records that no branch
// needs. It runs on its own thread. Every router runs one instance, and the instances need no lock.
class XaRecovery {
 public:
  XaRecovery(const TopologyMonitor& topology_monitor, const Accounts& accounts, LogCallback log);

 private:
  void run_recovery_loop(const std::stop_token& stop_token);
  // Returns a cached connection to `shard`. Throws RetryableError unless the shard has exactly one
  // writable node.
  mysql::Connection& get_connection(ShardId shard);
  void recover_shard(ShardId shard);
  void recover_branch(ShardId shard, const Xid& xid);
  void purge_commit_records(ShardId coordinator);

  const TopologyMonitor& topology_monitor_;
  const Accounts& accounts_;
  const LogCallback log_;
  std::shared_ptr<const TopologySnapshot> snapshot_;
  // Each connection is paired with the "host:port/database" that it was opened to.
  std::map<ShardId, std::pair<std::string, mysql::Connection>> connections_;
  // The IDs of the transactions that had a prepared branch on each shard at the previous poll.
  std::map<ShardId, std::set<std::string>> prepared_xids_;
  std::jthread thread_;
};

}  // namespace shunt::sharding
