#include "clickhouse/client/cluster.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <set>

#include "base/parallel.h"

namespace shunt::clickhouse {
namespace {

struct ClusterMember {
  ShardNumber shard;
  uint64_t weight = 0;
  Url native_url;
};

std::vector<ClusterMember> read_cluster_members(const Server& server,
                                                const std::string& cluster_name) {
  std::vector<ClusterMember> members;
  server.query_rows(
      std::format("SELECT shard_num, shard_weight, host_name, port FROM system.clusters"
                  " WHERE cluster = {} ORDER BY shard_num, replica_num",
                  quote_literal(cluster_name)),
      [&](Row row) {
        members.push_back(
            {{static_cast<int>(row.read_uint64())},
             row.read_uint64(),
             {.host = row.read_string(), .port = static_cast<uint16_t>(row.read_uint64())}});
      });
  return members;
}

// Formats `members` in sorted order, so that the result is independent of the replica order. Nodes
// often list themselves as the first replica.
std::string format_topology(const std::vector<ClusterMember>& members) {
  std::set<std::string> lines;
  for (const ClusterMember& member : members) {
    lines.insert(std::format("shard {} weight {} {}", member.shard.value, member.weight,
                             member.native_url.get_address()));
  }
  return join_strings(lines, ", ");
}

// Returns each node's HTTP port, keyed by the node's index in the cluster definition. Unreachable
// nodes are omitted.
std::map<size_t, uint16_t> read_http_ports(const Server& seed, const std::string& cluster_name) {
  std::map<size_t, uint16_t> ports;
  if (!seed.get_dialect().supports_port_functions()) return ports;
  seed.query_rows(
      std::format("SELECT _shard_num, getServerPort('{}_port') FROM clusterAllReplicas({},"
                  " system.one) SETTINGS skip_unavailable_shards = 1",
                  seed.get_url().scheme, quote_literal(cluster_name)),
      [&](Row row) {
        size_t node_index = row.read_uint64() - 1;
        ports[node_index] = static_cast<uint16_t>(row.read_uint64());
      });
  return ports;
}

std::vector<Url> resolve_http_urls(const ClusterEndpoint& endpoint, const Server& seed,
                                   const std::string& cluster_name,
                                   const std::vector<ClusterMember>& members) {
  std::map<size_t, uint16_t> ports;
  if (endpoint.http_addresses.size() < members.size()) ports = read_http_ports(seed, cluster_name);
  std::vector<Url> urls(members.size(), endpoint.seed_url);
  for (size_t i = 0; i < members.size(); ++i) {
    urls[i].host = members[i].native_url.host;
    if (auto override_it = endpoint.http_addresses.find(members[i].native_url.get_address());
        override_it != endpoint.http_addresses.end()) {
      urls[i].host = override_it->second.host;
      urls[i].port = override_it->second.port;
    } else if (ports.contains(i)) {
      urls[i].port = ports[i];
    } else if (seed.get_dialect().supports_port_functions()) {
      urls[i].port = 0;
    }
  }
  return urls;
}

}  // namespace

Cluster::Cluster(const ClusterEndpoint& endpoint, std::shared_ptr<const Server> seed,
                 std::string name)
    : seed_(std::move(seed)), name_(std::move(name)) {
  const auto members = read_cluster_members(*seed_, name_);
  if (members.empty()) {
    throw PreconditionError(
        "server {} has no cluster named {}; check remote_servers in its configuration",
        seed_->get_name(), name_);
  }
  topology_ = format_topology(members);
  const auto urls = resolve_http_urls(endpoint, *seed_, name_, members);
  std::set<std::string> used_addresses;
  for (size_t i = 0; i < urls.size(); ++i) {
    if (urls[i].port == 0 || used_addresses.insert(urls[i].get_address()).second) continue;
    throw PreconditionError(
        "two nodes of cluster {} resolve to the same HTTP address {}; specify each node's HTTP "
        "address, for example --node {}=HOST:PORT",
        name_, urls[i].get_address(), members[i].native_url.get_address());
  }

  owned_nodes_.resize(members.size());
  run_in_parallel(members.size(), [&](size_t i) {
    const ClusterMember& member = members[i];
    try {
      if (urls[i].port == 0)
        throw RetryableError("seed node {} cannot connect to it", seed_->get_name());
      owned_nodes_[i] = std::make_unique<Node>(urls[i], endpoint.tls_options);
    } catch (const RetryableError& error) {
      auto error_message =
          std::format("{} of shard {} is unreachable: {}", member.native_url.get_address(),
                      member.shard.value, error.what());
      if (std::ranges::count(members, member.shard, &ClusterMember::shard) > 1) {
        throw ReplicaUnavailableError("replica {}", error_message);
      }
      throw RetryableError("node {}", error_message);
    }
    Node& node = *owned_nodes_[i];
    node.index = i;
    node.shard = member.shard;
    node.host = member.native_url.host;
    node.address = member.native_url.get_address();
    if (!has_same_topology(node)) {
      throw PreconditionError(
          "the definition of cluster {} differs between nodes; make their remote_servers "
          "configuration identical\n  {}: {}\n  {}: {}",
          name_, seed_->get_name(), topology_, node.get_name(),
          format_topology(read_cluster_members(node, name_)));
    }
  });

  for (const auto& node : owned_nodes_) {
    if (shards_.empty() || shards_.back().number != node->shard) {
      shards_.push_back(
          {node->shard, members[node->index].weight, shards_.empty() ? 0 : get_total_weight()});
    }
    shards_.back().replicas.push_back(node.get());
    nodes_.push_back(node.get());
  }
  for (Shard& shard : shards_) std::ranges::sort(shard.replicas, {}, &Node::address);
  if (get_total_weight() == 0) {
    throw PreconditionError(
        "every shard of cluster {} has weight 0; set a positive weight for at least one shard",
        name_);
  }
}

const Shard& Cluster::get_shard(ShardNumber number) const {
  if (number.value < 1 || number.get_index() >= shards_.size()) {
    throw PreconditionError("shard number {} is out of range: cluster {} has shards 1 to {}",
                            number.value, name_, shards_.size());
  }
  return shards_[number.get_index()];
}

std::vector<uint64_t> Cluster::get_weights() const {
  return shards_ | std::views::transform(&Shard::weight) | std::ranges::to<std::vector>();
}

ShardNumber Cluster::find_slot_owner(uint64_t slot) const {
  return std::prev(std::ranges::upper_bound(shards_, slot, {}, &Shard::first_slot))->number;
}

bool Cluster::has_same_topology(const Server& server) const {
  return format_topology(read_cluster_members(server, name_)) == topology_;
}

std::string build_slot_condition(const std::string& slot_expression, const Shard& shard) {
  return std::format("({0} >= {1} AND {0} < {2})", slot_expression, shard.first_slot,
                     shard.first_slot + shard.weight);
}

void run_on_nodes(const Nodes& nodes, const std::function<void(const Node&)>& action) {
  for_each_in_parallel(nodes, [&](const Node* node) { action(*node); });
}

}  // namespace shunt::clickhouse
