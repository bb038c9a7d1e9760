#pragma once

#include "clickhouse/copy/part_checksum.h"
#include "clickhouse/model/part.h"
#include "clickhouse/model/staged_unit.h"

namespace shunt::clickhouse {

// Returns the shard of `shard_change`. Throws NonRetryableError if the cluster contains none of its
// `node_addresses`.
const Shard& resolve_shard(const Table& table, const ShardChange& shard_change);
Nodes get_affected_nodes(const Table& table, const std::vector<ShardChange>& shard_changes);
std::set<std::string> get_partition_ids(const ShardChange& shard_change);

// Returns a string that changes with every new mutation of `table_name` on the affected nodes, or
// an empty string while a mutation is unfinished.
std::string read_mutation_epoch(const Table& table, const TableName& table_name,
                                const std::vector<ShardChange>& shard_changes);

}  // namespace shunt::clickhouse
