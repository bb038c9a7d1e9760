#include "clickhouse/discovery/discovery.h"

#include <ranges>

#include "base/suggestion.h"
#include "clickhouse/discovery/move_statement.h"

namespace shunt::clickhouse {
namespace {

// Returns one Distributed table that satisfies `predicate` for each local table. It prefers a table
// with a sharding key, because that is the table that writers use.
std::vector<DistributedTable> select_one_per_local_table(
    const Catalog& catalog, const std::function<bool(const DistributedTable&)>& predicate) {
  std::map<TableName, DistributedTable> tables_by_local_name;
  for (const DistributedTable& table : catalog.get_distributed_tables()) {
    if (!predicate(table)) continue;
    DistributedTable& selected_table =
        tables_by_local_name.try_emplace(table.local_name, table).first->second;
    if (selected_table.cluster_name != table.cluster_name ||
        (!selected_table.sharding_key.empty() && !table.sharding_key.empty() &&
         selected_table.sharding_key != table.sharding_key)) {
      throw PreconditionError(
          "Distributed tables {} and {} use different clusters or sharding keys for {}; specify "
          "the Distributed table to use",
          selected_table.name.to_string(), table.name.to_string(), table.local_name.to_string());
    }
    if (selected_table.sharding_key.empty()) selected_table = table;
  }
  return tables_by_local_name | std::views::values | std::views::as_rvalue |
         std::ranges::to<std::vector>();
}

}  // namespace

TableSelector make_distributed_table_selector(TableName name) {
  return [name = std::move(name)](const Catalog& catalog) -> std::vector<DistributedTable> {
    if (name.table != "*") return {catalog.find_distributed_table(name)};
    auto tables = select_one_per_local_table(catalog, [&](const DistributedTable& table) {
      return table.name.database == name.database;
    });
    if (!tables.empty()) return tables;
    std::vector<std::string> databases;
    for (const auto& table : catalog.get_distributed_tables())
      databases.push_back(table.name.database);
    throw PreconditionError("database {} has no Distributed table{}", name.database,
                            format_suggestion(name.database, databases));
  };
}

TableSelector make_local_table_selector(TableName name) {
  return [name = std::move(name)](const Catalog& catalog) -> std::vector<DistributedTable> {
    auto tables = select_one_per_local_table(
        catalog, [&](const DistributedTable& table) { return table.local_name == name; });
    if (!tables.empty()) return tables;
    return {catalog.find_distributed_table(name)};
  };
}

Tables discover_tables(const ClusterEndpoint& endpoint, const TableSelector& table_selector) {
  auto seed = std::make_shared<const Server>(endpoint.seed_url, endpoint.tls_options);
  std::map<std::string, std::shared_ptr<const Cluster>> clusters;
  Tables tables;
  for (const DistributedTable& distributed_table : table_selector(Catalog(*seed))) {
    auto& cluster = clusters[distributed_table.cluster_name];
    if (!cluster)
      cluster = std::make_shared<const Cluster>(endpoint, seed, distributed_table.cluster_name);
    tables.emplace_back(cluster, distributed_table);
  }
  return tables;
}

ShardNumber find_seed_shard(const Table& table) {
  const Server& seed = table.cluster->get_seed();
  auto local_table = read_local_table(seed, table.local_name);
  if (local_table && table.is_replicated())
    return find_shard_by_name(table, local_table->keeper_path);
  auto get_server_identity = [](const Server& server) {
    return server.get_dialect().supports_port_functions()
               ? server.query_string(
                     "SELECT concat(toString(serverUUID()), hostName(), toString(tcpPort()))")
               : server.get_name();
  };
  const std::string seed_identity = get_server_identity(seed);
  for (const Node* node : table.get_nodes()) {
    if (get_server_identity(*node) == seed_identity) return node->shard;
  }
  throw PreconditionError(
      "server {} is not a node of cluster {}; specify the source shard with --from-shard",
      seed.get_name(), table.cluster->get_name());
}

ShardNumber find_shard_by_name(const Table& table, const std::string& name) {
  for (const Node* node : table.get_nodes()) {
    const auto& local_table = table.local_tables[node->index];
    if (name == std::to_string(node->shard.value) ||
        (local_table && table.is_replicated() &&
         (name == local_table->keeper_path || name == local_table->keeper_path + "/"))) {
      return node->shard;
    }
  }
  throw PreconditionError(
      "invalid shard '{}': expected a shard number of cluster {} or the Keeper path of {} on a "
      "shard",
      name, table.cluster->get_name(), table.local_name.to_string());
}

std::string find_partition_id(const Table& table, const std::string& partition_value) {
  std::string partition_id;
  for (const Node* node : table.get_nodes()) {
    node->query_rows("SELECT DISTINCT partition, partition_id FROM system.parts WHERE " +
                         table.local_name.build_filter_sql(),
                     [&](Row row) {
                       // Only some server versions quote string values in the `partition` column.
                       std::string partition_text = row.read_string();
                       bool is_sql =
                           partition_text.starts_with('(') || partition_text.starts_with('\'');
                       if (partition_text == partition_value ||
                           (is_sql && normalize_partition_value(partition_text) == partition_value))
                         partition_id = row.read_string();
                     });
    if (!partition_id.empty()) return partition_id;
  }
  throw PreconditionError(
      "table {} has no partition {}; specify the value as it appears in system.parts, or use "
      "PARTITION ID",
      table.local_name.to_string(), partition_value);
}

}  // namespace shunt::clickhouse
