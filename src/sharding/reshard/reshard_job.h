#pragma once

#include "job/engine/job.h"
#include "mysql/client/load_monitor.h"
#include "sharding/map/accounts.h"

namespace shunt::sharding {

struct ReshardOptions {
  std::string postpone_file;  // The cutover is postponed while this file exists.
  uint64_t max_chunk_rows = 200'000;
  mysql::LoadMonitorOptions load_options;
  milliseconds pause_timeout{};  // Limits the wait for client transactions to drain.
  bool is_aborting = false;
};

// Returns a job that makes `requested_map` the active map, atomically on all routers, and moves the
// rows whose owner changes. `accounts` must outlive the job. Throws PreconditionError.
std::unique_ptr<job::Job> make_reshard_job(const ShardMap& requested_map, const Accounts& accounts,
                                           ReshardOptions options);

}  // namespace shunt::sharding
