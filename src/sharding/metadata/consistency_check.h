#pragma once

#include "sharding/metadata/admin_client.h"
#include "sharding/metadata/catalog.h"
#include "sharding/metadata/table_ddl.h"

// Checks that the tables and rows on the shards are consistent with a shard map.
namespace shunt::sharding {

struct Finding {
  enum class Severity { kError, kNote };
  int line_number = 0;  // The line in the map file, or 0 if no line applies.
  std::string message;
  Severity severity = Severity::kError;
};
using Findings = std::vector<Finding>;

// Returns an SQL predicate that matches the rows of `table` that `shard` does not own.
std::string build_misplaced_predicate(const MappedTable& table, ShardId shard);

// Checks that `table_name` has the same definition on all shards, that each row is on the shard
// that owns it, and that a shared table has identical rows everywhere. A shard of `admin_client`
// that is not in the catalog's map must have no rows of a sharded table.
Findings check_table_consistency(AdminClient& admin_client, const Catalog& catalog,
                                 const std::string& table_name);

// Throws PreconditionError if check_table_consistency() finds an error in any of `tables`.
void require_consistent_tables(AdminClient& admin_client, const Catalog& catalog,
                               const std::vector<std::string>& tables);

// A shard's AUTO_INCREMENT increment and offset, chosen so that no two shards generate one value.
struct AutoIncrementConfig {
  size_t increment = 1;
  size_t offset = 1;

  static AutoIncrementConfig for_shard(const ShardMap& map, ShardId shard);
  bool operator==(const AutoIncrementConfig&) const = default;
};

// Returns the shards whose AUTO_INCREMENT counter for `table` would generate a value that exists on
// another shard, each with the highest such value.
std::map<ShardId, uint64_t> find_lagging_auto_increments(AdminClient& admin_client,
                                                         const ShardMap& map,
                                                         const MappedTable& table);

// These alter the tables. raise_lagging_auto_increments() raises only the counters that
// find_lagging_auto_increments() reports. raise_all_auto_increments() raises every counter above
// the table's maximum value on any shard, which needs no table scan.
void raise_lagging_auto_increments(AdminClient& admin_client, const Catalog& catalog);
void raise_all_auto_increments(AdminClient& admin_client, const Catalog& catalog,
                               const mysql::QueryLimits& limits);

}  // namespace shunt::sharding
