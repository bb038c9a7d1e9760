#pragma once

#include <deque>

#include "job/engine/job.h"
#include "mysql/client/server_info.h"

namespace shunt::mysql {

struct LoadMonitorOptions {
  // The replicas to monitor. If unset, they are discovered from the primary's replica list.
  std::optional<std::vector<Endpoint>> replicas;
  milliseconds max_lag = std::chrono::seconds(10);
  // The maximum number of statements that other clients may be running before the job pauses.
  uint64_t max_load = 50;
};

// Measures a server's load and the replication lag of its replicas. Not thread-safe.
class LoadMonitor {
 public:
  LoadMonitor(const ServerInfo& server_info, const LoadMonitorOptions& options);

  // Throws PreconditionError if the lag of any replica cannot be read.
  void validate_replicas();

  // Returns the current load status, excluding the caller's `own_statement_count` running
  // statements. Throws if the primary cannot be queried; a replica that cannot be queried pauses
  // the job.
  job::LoadStatus read_load_status(uint64_t own_statement_count);

  // Returns a description of the thresholds and the monitored replicas, for the plan output.
  std::string describe_limits() const;

 private:
  std::vector<Endpoint> discover_replicas();
  uint64_t count_running_statements();
  // Returns the largest lag among the replica's channels, or nullopt if replication is stopped.
  std::optional<std::chrono::seconds> read_replica_lag(ConnectionPool& replica_pool) const;

  Flavor flavor_;
  LoadMonitorOptions options_;
  ConnectionPool server_pool_;
  std::deque<ConnectionPool> replica_pools_;
  bool can_list_replicas_ = true;
};

}  // namespace shunt::mysql
