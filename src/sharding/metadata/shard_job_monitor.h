#pragma once

#include "mysql/chunking/table_lock.h"
#include "mysql/client/load_monitor.h"
#include "sharding/metadata/shard_connections.h"

namespace shunt::sharding {

// Locks a job's tables against other jobs, and monitors the load on the shards that the job uses.
class ShardJobMonitor {
 public:
  // Unless `options` lists the replicas, a shard's replicas are its other nodes in the map or, if
  // it has only one node, those that its server reports.
  ShardJobMonitor(ShardConnections& connections, const std::map<ShardId, Shard>& monitored_shards,
                  const std::set<std::pair<ShardId, std::string>>& tables, const Accounts& accounts,
                  mysql::LoadMonitorOptions options);

  void require_replicas();  // Throws PreconditionError if a replica's status cannot be read.
  void lock_tables();       // Throws PreconditionError if another job holds one of the locks.
  void renew_locks();
  void unlock_tables();
  // Returns the most severe load status of any shard. `job_statement_count` running statements on
  // each shard are attributed to the job itself.
  job::LoadStatus read_load_status(uint64_t job_statement_count);
  // Returns one line for each shard that describes its throttling conditions, for the job's plan.
  std::string describe_throttling() const;

 private:
  std::deque<mysql::TableLock> table_locks_;
  std::map<ShardId, mysql::LoadMonitor> load_monitors_;
};

}  // namespace shunt::sharding
