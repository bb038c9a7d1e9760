#include "sharding/backup/restore_coordinator.h"

#include "base/parallel.h"
#include "sharding/backup/restore_guard_triggers.h"
#include "sharding/metadata/catalog.h"

namespace shunt::sharding::backup {

RestoreCoordinator::RestoreCoordinator(BackupContext& context) : context_(context) {
  for (ShardId shard : context.get_map().get_shard_ids()) restorers_[shard];
  for_each_in_parallel(context.get_map().get_shard_ids(), [&](ShardId shard) {
    restorers_.at(shard).emplace(context.get_pool(shard));
  });
}

void RestoreCoordinator::for_each_shard(
    const std::function<void(ShardId, ShardRestorer&)>& action) {
  for_each_in_parallel(context_.get_map().get_shard_ids(),
                       [&](ShardId shard) { action(shard, get_restorer(shard)); });
}

void RestoreCoordinator::begin_restore(const std::map<ShardId, ShardRestorePlan>& shard_plans) {
  get_metadata_shard_restorer().store_plan(shard_plans.at(context_.get_map().get_metadata_shard()));
  for_each_shard([&](ShardId shard, ShardRestorer& restorer) {
    restorer.store_plan(shard_plans.at(shard));
    restorer.create_staging_tables();
    check_sharding_keys(restorer);
  });
}

// Validates the sharding keys of the repartitioned staging tables in the same way as a router does.
void RestoreCoordinator::check_sharding_keys(ShardRestorer& restorer) {
  const auto staging_map = std::make_shared<ShardMap>();
  for (const StagedTable& table : restorer.get_plan().tables) {
    const auto rule = context_.get_map().rules.find(table.name);
    if (table.is_repartitioned && rule != context_.get_map().rules.end())
      staging_map->rules[table.get_staging_name()] = rule->second;
  }
  if (staging_map->rules.empty()) return;
  const Catalog catalog(staging_map, &restorer.get_connection());
  for (const StagedTable& table : restorer.get_plan().tables) {
    const MappedTable* mapped_table = catalog.find_table({"", table.get_staging_name()});
    if (mapped_table == nullptr || mapped_table->routing_error.empty()) continue;
    throw PreconditionError("table {}: {}", table.name, mapped_table->routing_error);
  }
}

void RestoreCoordinator::roll_back_uncommitted_swap() {
  if (!get_metadata_shard_restorer().is_committed())
    for_each_shard([](ShardId, ShardRestorer& restorer) { restorer.restore_old_tables(); });
}

void RestoreCoordinator::copy_guards_on_all_shards() {
  for_each_shard([](ShardId, ShardRestorer& restorer) {
    copy_guard_triggers(restorer.get_connection(), restorer.get_plan());
  });
}

void RestoreCoordinator::commit_restore(bool allows_replace) {
  context_.require_no_pending_change(get_metadata_shard_restorer().get_connection());
  roll_back_uncommitted_swap();
  copy_guards_on_all_shards();  // The cluster lock is now held, so no reshard can change the
                                // triggers.
  try {
    for_each_shard(
        [&](ShardId, ShardRestorer& restorer) { restorer.rename_old_tables(allows_replace); });
    context_.increment_restore_count();
  } catch (const Error&) {
    roll_back_uncommitted_swap();
    throw;
  }
  get_metadata_shard_restorer().mark_committed();
}

std::set<std::string> RestoreCoordinator::swap_tables(bool allows_replace,
                                                      const std::stop_token& stop_token) {
  TableMask table_mask = kRestoreBit;
  for (const auto& [shard, restorer] : restorers_) {
    for (const StagedTable& table : restorer->get_plan().tables)
      table_mask |= get_table_bit(table.name);
  }
  const bool changes_definitions = !get_metadata_shard_restorer().is_committed() &&
                                   get_metadata_shard_restorer().changes_table_definitions();
  std::atomic<bool> changes_catalog = get_metadata_shard_restorer().is_committed();
  for_each_shard([&](ShardId, ShardRestorer& restorer) {
    if (!changes_catalog && restorer.changes_router_catalog()) changes_catalog = true;
  });
  auto commit_and_activate = [&](milliseconds /*time_budget*/) {
    if (!get_metadata_shard_restorer().is_committed()) commit_restore(allows_replace);
    for_each_shard([](ShardId, ShardRestorer& restorer) { restorer.activate_staging_tables(); });
    // Routers must reload changed definitions before they resume, or they could use the wrong
    // column as the sharding key.
    if (changes_definitions && context_.publish_schema_change()) wait_for_lease_expiry();
  };
  if (get_metadata_shard_restorer().is_committed()) {
    commit_and_activate({});
  } else {
    copy_guards_on_all_shards();  // Copying the triggers before the pause keeps the pause short.
    context_.run_with_write_pause(table_mask, commit_and_activate, stop_token);
  }
  for_each_shard([](ShardId, ShardRestorer& restorer) { restorer.finish_restore(); });
  if (context_.publish_schema_change() && changes_catalog) wait_for_lease_expiry();

  std::set<std::string> creation_errors;
  for (const auto& [shard, restorer] : restorers_) {
    creation_errors.insert(restorer->get_creation_errors().begin(),
                           restorer->get_creation_errors().end());
  }
  return creation_errors;
}

void RestoreCoordinator::drop_restore_state() {
  for_each_shard([&](ShardId shard, ShardRestorer& restorer) {
    if (shard != context_.get_map().get_metadata_shard()) restorer.drop_restore_state();
  });
  get_metadata_shard_restorer().drop_restore_state();
}

}  // namespace shunt::sharding::backup
