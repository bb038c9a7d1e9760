#pragma once

#include "mysql/client/load_monitor.h"
#include "sharding/backup/dump_manifest.h"
#include "sharding/map/accounts.h"

namespace shunt::sharding::backup {

struct RestoreOptions {
  std::string path;
  DumpFilter filter;
  bool allows_replace = false;
  bool uses_own_definer = false;
  mysql::LoadMonitorOptions load_options;
};

// Returns a job that loads a dump into staging tables, verifies them, and swaps them in atomically
// on all shards. Aborting the job does not require the dump file. Throws PreconditionError.
std::unique_ptr<job::Job> make_restore_job(const ShardMap& file_map, const Accounts& accounts,
                                           RestoreOptions options);

}  // namespace shunt::sharding::backup
