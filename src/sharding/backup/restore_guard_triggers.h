#pragma once

#include "sharding/backup/restore_plan.h"

// After a reshard, guard triggers on a source shard reject writes to the moved keys. Triggers
// follow a table when it is renamed, so the staging table needs copies of them before the swap.
// Each function is idempotent.
namespace shunt::sharding::backup {

// Gives each staging table exactly the guard triggers of the table that it replaces. Throws
// PreconditionError if the account lacks the privilege to create them.
void copy_guard_triggers(mysql::Connection& connection, const ShardRestorePlan& shard_plan);
// Drops the guard triggers from the staging tables, where they would slow the load.
void drop_copied_guard_triggers(mysql::Connection& connection, const ShardRestorePlan& shard_plan);

}  // namespace shunt::sharding::backup
