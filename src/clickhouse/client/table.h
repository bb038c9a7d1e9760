#pragma once

#include <optional>

#include "clickhouse/client/catalog.h"
#include "clickhouse/client/cluster.h"

namespace shunt::clickhouse {

struct Column {
  std::string name;
  std::string type;
  std::string default_expression;
  bool operator==(const Column&) const = default;
};

// The schema and replication metadata of a local table on one node.
struct LocalTable {
  // The definition omits the settings in get_merge_blocking_settings().
  TableDdl ddl;
  // The list contains only stored columns, not ALIAS or EPHEMERAL columns.
  std::vector<Column> columns;
  std::string sorting_key;
  std::string partition_key;
  // The comma-separated names of the materialized views that read from the table.
  std::string dependent_views;
  std::string keeper_path;
  std::string replica_name;
  bool operator==(const LocalTable&) const = default;
};

// Reads the table `name`, even while an offline swap has renamed it to get_offline_table_name().
// Returns nullopt if the table does not exist on `server`.
std::optional<LocalTable> read_local_table(const Server& server, const TableName& name);

// Returns whether `sharding_key` may route the same row to different shards.
bool is_nondeterministic_key(const std::string& sharding_key);

// Returns the name that `table` has during an offline swap, which excludes readers and writers on
// old server versions by renaming the table.
TableName get_offline_table_name(const TableName& table);

// Returns the table settings that a swap applies to block merges.
Settings get_merge_blocking_settings(bool is_replicated);
// Returns the values that `table` currently sets for the keys of get_merge_blocking_settings().
// LocalTable::ddl omits these settings.
Settings read_merge_settings(const Server& server, const TableName& table, bool is_replicated);

// A snapshot of a Distributed table and of its local table on every node, taken at construction.
struct Table {
  enum class Placement { kNone, kRandom, kKey };

  // Throws PreconditionError if the local tables differ between nodes or shunt cannot move their
  // rows.
  Table(std::shared_ptr<const Cluster> source_cluster, DistributedTable source_table);

  std::shared_ptr<const Cluster> cluster;
  DistributedTable distributed_table;
  TableName local_name;
  // Indexed by Node::index. An element is nullopt if the node does not have the table.
  std::vector<std::optional<LocalTable>> local_tables;
  // A copy of the first element of `local_tables` that has a value.
  LocalTable reference_table;
  Placement placement = Placement::kNone;
  // An SQL expression that computes a row's slot. It is set only for Placement::kKey.
  std::string slot_expression;
  // The database that contains the job's staging tables and state on the servers.
  std::string staging_database;
  // The name of the SQL function that ReadGuard creates.
  std::string guard_function;

  const Nodes& get_nodes() const { return cluster->get_nodes(); }
  const LocalTable& get_local_table(const Node& node) const {
    return local_tables[node.index].value();
  }
  bool exists_on_all_nodes() const;
  bool is_replicated() const { return reference_table.ddl.is_replicated(); }
  // Returns whether the engine collapses rows that have the same sorting key. Rows collapse only
  // within a shard.
  bool collapses_rows() const { return reference_table.ddl.engine != "MergeTree"; }
  // Returns whether the result of collapsing rows depends on their insertion order.
  bool is_order_sensitive() const;
  std::vector<std::string> get_sorting_expressions() const;
  // Returns an SQL string expression that has the same value for rows that collapse together.
  std::string build_collapse_key_sql() const;
  // Returns the expressions that are equal for rows whose precedence depends only on insertion
  // order.
  std::vector<std::string> get_tie_key_expressions() const;
  // Returns options whose `owner` is `staging_database`, so that a later job on this table can find
  // and kill the query.
  QueryOptions make_query_options(std::string step,
                                  QueryKind query_kind = QueryKind::kWrite) const {
    return {.step = std::move(step), .owner = staging_database, .query_kind = query_kind};
  }
  // Returns options like make_query_options(), but without a timeout, for a query whose duration
  // depends on the data size.
  QueryOptions make_long_query_options(std::string step, QueryKind query_kind,
                                       std::stop_token stop_token) const {
    return {std::move(step), staging_database, query_kind, "", std::move(stop_token), {}};
  }
  // Returns whether commits must use an offline swap because a node cannot drop single parts
  // durably.
  bool requires_offline_swap() const;
  bool is_supported_on_all_nodes(bool (Dialect::*feature_predicate)() const) const;

  // Throws NonRetryableError if the cluster topology, a local table or the sharding key on any node
  // differs from this snapshot.
  void check_schema_unchanged() const;
};

}  // namespace shunt::clickhouse
