#include "clickhouse/copy/shard_change.h"

#include <algorithm>

#include "base/parallel.h"
#include "clickhouse/client/storage.h"

namespace shunt::clickhouse {

const Shard& resolve_shard(const Table& table, const ShardChange& shard_change) {
  for (const Node* node : table.get_nodes()) {
    if (std::ranges::count(shard_change.node_addresses, node->address) > 0)
      return table.cluster->get_shard(node->shard);
  }
  throw NonRetryableError(
      "an unfinished swap involves {}, which cluster {} does not list; restore that shard in the "
      "cluster configuration",
      join_strings(shard_change.node_addresses, " and "), table.cluster->get_name());
}

Nodes get_affected_nodes(const Table& table, const std::vector<ShardChange>& shard_changes) {
  std::set<ShardNumber> shard_numbers;
  for (const ShardChange& shard_change : shard_changes)
    shard_numbers.insert(resolve_shard(table, shard_change).number);
  Nodes nodes = table.get_nodes();
  std::erase_if(nodes, [&](const Node* node) { return !shard_numbers.contains(node->shard); });
  return nodes;
}

std::set<std::string> get_partition_ids(const ShardChange& shard_change) {
  auto partition_ids = get_partition_ids(shard_change.old_parts);
  partition_ids.merge(get_partition_ids(shard_change.new_parts));
  return partition_ids;
}

std::string read_mutation_epoch(const Table& table, const TableName& table_name,
                                const std::vector<ShardChange>& shard_changes) {
  const Nodes nodes = get_affected_nodes(table, shard_changes);
  std::vector<MutationStatus> mutation_statuses(nodes.size());
  run_in_parallel(nodes.size(), [&](size_t i) {
    mutation_statuses[i] = read_mutation_status(*nodes[i], table_name);
  });
  if (std::ranges::any_of(mutation_statuses, [](const MutationStatus& mutation_status) {
        return mutation_status.unfinished_count > 0;
      }))
    return "";
  return join_strings(mutation_statuses, ",", &MutationStatus::epoch);
}

}  // namespace shunt::clickhouse
