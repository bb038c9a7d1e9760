#pragma once

#include "sharding/backup/restore_plan.h"

// Compares a shard's existing tables and objects with its restore plan. These functions only read
// from the server.
namespace shunt::sharding::backup {

// Removes from `shard_plan` those of `optional_items` that already exist on the shard.
void remove_existing_optional_items(mysql::Connection& connection,
                                    const std::set<std::string>& optional_items,
                                    ShardRestorePlan& shard_plan);

// Returns a description of each item that the restore would overwrite, such as "the rows of users".
// Throws PreconditionError if an item cannot be replaced.
std::vector<std::string> list_overwritten_items(mysql::Connection& connection,
                                                const ShardRestorePlan& shard_plan);

}  // namespace shunt::sharding::backup
