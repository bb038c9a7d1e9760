#pragma once

#include <functional>
#include <list>

#include "clickhouse/client/table.h"

namespace shunt::clickhouse {

// The tables of a job. std::list keeps their addresses stable, because other objects hold
// references to them.
using Tables = std::list<Table>;

// Selects Distributed tables from the seed node's Catalog. Throws PreconditionError if no table
// matches.
using TableSelector = std::function<std::vector<DistributedTable>(const Catalog&)>;

// Returns a selector for the Distributed table `name`. If name.table is "*", it selects one
// Distributed table in name.database for each distinct local table.
TableSelector make_distributed_table_selector(TableName name);
// Returns a selector for the Distributed table over the local table `name`. If there is none, it
// selects the Distributed table `name`.
TableSelector make_local_table_selector(TableName name);

// Connects to every node and reads the tables that `table_selector` selects. Throws
// PreconditionError, ReplicaUnavailableError or RetryableError.
Tables discover_tables(const ClusterEndpoint& endpoint, const TableSelector& table_selector);

// Returns the shard that contains the seed node. Throws PreconditionError if the shard cannot be
// determined.
ShardNumber find_seed_shard(const Table& table);
// Returns the shard whose number or whose table's Keeper path is `name`. Throws PreconditionError
// if no shard matches.
ShardNumber find_shard_by_name(const Table& table, const std::string& name);

// Returns the id of the partition whose value, after normalize_partition_value(), is
// `partition_value`. Throws PreconditionError if no node has that partition.
std::string find_partition_id(const Table& table, const std::string& partition_value);

}  // namespace shunt::clickhouse
