#include "sharding/metadata/active_map.h"

#include "base/parallel.h"
#include "base/strings.h"
#include "sharding/metadata/consistency_check.h"
#include "sharding/metadata/write_pause.h"

namespace shunt::sharding {
namespace {

void install_map(const ShardMap& map, const Accounts& accounts, const std::stop_token& stop_token) {
  AdminClient admin_client(map.shards, accounts);
  admin_client.wait_for_writable_nodes(map.shard_wait_timeout, stop_token);
  if (!admin_client.try_lock_cluster(map.get_metadata_shard(), map.shard_wait_timeout)) {
    throw PreconditionError(
        "another shunt process holds the cluster lock on shard {} and is installing a map; retry "
        "after it finishes",
        map.get_metadata_shard());
  }
  // Check again, since nodes that were still starting were unreachable during the caller's check.
  if (find_active_metadata(map, accounts)) return;
  const Catalog catalog(std::make_shared<ShardMap>(map),
                        &admin_client.get_connection(map.get_metadata_shard()));
  try {
    require_consistent_tables(admin_client, catalog, map.get_table_names());
  } catch (const PreconditionError& error) {
    throw PreconditionError(
        "{}\nIf one database contains all the rows, run `shunt shards apply` to shard it",
        error.what());
  }
  raise_lagging_auto_increments(admin_client, catalog);
  WritePause(admin_client, {.cluster_id = generate_random_token(), .map_json = map.to_json()}, 0,
             map.to_json())
      .commit_candidate_map();
}

}  // namespace

std::optional<ShardMetadata> find_active_metadata(const ShardMap& map, const Accounts& accounts) {
  std::vector<std::pair<ShardId, Url>> nodes;
  for (const auto& [shard_id, shard] : map.shards) {
    for (const Url& node : shard.nodes) nodes.emplace_back(shard_id, node);
  }
  std::vector<std::optional<ShardMetadata>> node_metadata(nodes.size());
  run_in_parallel(nodes.size(), [&](size_t i) {
    try {
      mysql::Connection connection = connect_as_admin(accounts, nodes[i].second);
      node_metadata[i] = read_metadata(connection);
    } catch (const RetryableError&) {
      return;
    }
  });
  std::optional<ShardMetadata> active_metadata;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!node_metadata[i] || node_metadata[i]->version == 0) continue;
    const auto& [shard_id, node] = nodes[i];
    if (node_metadata[i]->shard != shard_id) {
      throw PreconditionError(
          "{}{} is shard {}, but the map lists it as shard {}; correct `dsns` in the map file",
          node.get_address(), node.path, node_metadata[i]->shard, shard_id);
    }
    if (active_metadata && active_metadata->cluster_id != node_metadata[i]->cluster_id) {
      throw PreconditionError(
          "shards {} and {} belong to different clusters according to their {} tables; correct "
          "`dsns` in the map file",
          active_metadata->shard, shard_id, kMetadataTable);
    }
    if (!active_metadata || active_metadata->version < node_metadata[i]->version)
      active_metadata = node_metadata[i];
  }
  return active_metadata;
}

ShardMetadata find_or_install_map(const ShardMap& file_map, const Accounts& accounts,
                                  const std::stop_token& stop_token) {
  return mysql::run_precondition_checks([&] {
    if (auto active_metadata = find_active_metadata(file_map, accounts)) return *active_metadata;
    install_map(file_map, accounts, stop_token);
    if (auto active_metadata = find_active_metadata(file_map, accounts)) return *active_metadata;
    throw NonRetryableError(
        "no shard was reachable after the shard map was installed; check the servers and retry");
  });
}

}  // namespace shunt::sharding
