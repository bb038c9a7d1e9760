#include "sharding/backup/restore_guard_triggers.h"

#include <algorithm>

namespace shunt::sharding::backup {
namespace {

// Trigger names are unique within a database, so each copy of a guard trigger toggles a suffix.
std::string get_alternate_trigger_name(const std::string& trigger_name) {
  constexpr std::string_view kAlternateSuffix = "_r";
  return trigger_name.ends_with(kAlternateSuffix)
             ? trigger_name.substr(0, trigger_name.size() - kAlternateSuffix.size())
             : trigger_name + std::string(kAlternateSuffix);
}

bool is_on_staging_table(const SchemaObject& guard_trigger, const ShardRestorePlan& shard_plan) {
  return std::ranges::contains(shard_plan.tables, guard_trigger.table,
                               &StagedTable::get_staging_name);
}

}  // namespace

void copy_guard_triggers(mysql::Connection& connection, const ShardRestorePlan& shard_plan) {
  const std::vector<SchemaObject> guard_triggers = list_guard_triggers(connection);
  auto has_guard = [&](const std::string& trigger_name) {
    return std::ranges::contains(guard_triggers, trigger_name, &SchemaObject::name);
  };
  for (SchemaObject guard_trigger : guard_triggers) {
    if (has_guard(get_alternate_trigger_name(guard_trigger.name))) continue;
    if (is_on_staging_table(guard_trigger, shard_plan)) drop_object(connection, guard_trigger);
    const StagedTable* staged_table = shard_plan.find_table(guard_trigger.table);
    if (staged_table == nullptr) continue;
    read_object_definition(connection, guard_trigger);
    guard_trigger.name = get_alternate_trigger_name(guard_trigger.name);
    guard_trigger.table = staged_table->get_staging_name();
    guard_trigger.definer.clear();
    try {
      create_object(connection, guard_trigger);
    } catch (const mysql::QueryError& error) {
      throw PreconditionError(
          "cannot copy the guard triggers of table {}, which reject other shards' keys, to the "
          "restored table. Grant "
          "TRIGGER and, if the binary log is enabled, run SET GLOBAL "
          "log_bin_trust_function_creators = 1: {}",
          staged_table->name, error.what());
    }
  }
}

void drop_copied_guard_triggers(mysql::Connection& connection, const ShardRestorePlan& shard_plan) {
  for (const SchemaObject& guard_trigger : list_guard_triggers(connection)) {
    if (is_on_staging_table(guard_trigger, shard_plan)) drop_object(connection, guard_trigger);
  }
}

}  // namespace shunt::sharding::backup
