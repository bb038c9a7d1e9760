#pragma once

#include "sharding/backup/backup_context.h"
#include "sharding/backup/shard_restorer.h"

namespace shunt::sharding::backup {

// Orders the steps of the ShardRestorers of all shards. The metadata shard stores its plan first
// and drops it last, and a single write there commits the restore. Any process can therefore finish
// or roll back a crashed restore.
class RestoreCoordinator {
 public:
  explicit RestoreCoordinator(BackupContext& context);

  ShardRestorer& get_restorer(ShardId shard) { return *restorers_.at(shard); }
  ShardRestorer& get_metadata_shard_restorer() {
    return get_restorer(context_.get_map().get_metadata_shard());
  }
  // Calls `action` for all shards in parallel.
  void for_each_shard(const std::function<void(ShardId, ShardRestorer&)>& action);

  // Stores `shard_plans` and creates the staging tables. Throws PreconditionError if a table,
  // sharding key or schema object is rejected.
  void begin_restore(const std::map<ShardId, ShardRestorePlan>& shard_plans);
  // Renames the old tables back after a crash during swap_tables(), unless the restore is
  // committed.
  void roll_back_uncommitted_swap();
  // Replaces the old tables with the staging tables. No client sees old tables on one shard and
  // restored tables on another. Returns an error message for each object that could not be created.
  std::set<std::string> swap_tables(bool allows_replace, const std::stop_token& stop_token);
  void drop_restore_state();

 private:
  void check_sharding_keys(ShardRestorer& restorer);
  void copy_guards_on_all_shards();
  void commit_restore(bool allows_replace);

  BackupContext& context_;
  std::map<ShardId, std::optional<ShardRestorer>> restorers_;
};

}  // namespace shunt::sharding::backup
