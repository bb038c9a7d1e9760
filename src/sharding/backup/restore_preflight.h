#pragma once

#include "job/engine/job.h"
#include "sharding/backup/backup_context.h"
#include "sharding/backup/dump_file.h"
#include "sharding/backup/restore_job.h"
#include "sharding/backup/restore_plan.h"

namespace shunt::sharding::backup {

// Opens a dump file, plans its restore into one sharded database, and validates the plan. It only
// reads from the servers. `context` and `options` must outlive it.
class RestorePreflight {
 public:
  // Throws PreconditionError if the dump is unreadable or incompatible with the shard map.
  RestorePreflight(BackupContext& context, const ShardMap& file_map, const RestoreOptions& options,
                   const std::string& job_key);

  const DumpReader& get_dump_reader() const { return dump_reader_; }
  const DumpManifest& get_manifest() const { return dump_reader_.get_manifest(); }
  const RestorePlan& get_plan() const { return plan_; }
  const std::string& get_fingerprint() const { return fingerprint_; }

  // Verifies the entire dump file and inspects the shards. Returns each item that the restore would
  // overwrite, with the shards that have it. Throws PreconditionError if the restore cannot
  // proceed.
  std::map<std::string, std::vector<ShardId>> run_checks(const std::stop_token& stop_token);
  // Returns the items that `shard_plan` would overwrite on one shard. Throws PreconditionError if
  // there are any and `options.allows_replace` is false.
  std::vector<std::string> check_overwrites(mysql::Connection& connection,
                                            const ShardRestorePlan& shard_plan) const;

  job::JobReport describe_plan(
      const std::map<std::string, std::vector<ShardId>>& overwritten_items) const;

 private:
  void check_single_shard_restore(size_t table_index, const TableRouting& routing,
                                  const std::stop_token& stop_token);

  BackupContext& context_;
  const RestoreOptions& options_;
  const DumpReader dump_reader_;
  RestorePlan plan_;
  std::string fingerprint_;
};

}  // namespace shunt::sharding::backup
