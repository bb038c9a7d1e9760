#pragma once

#include <map>
#include <memory>

#include "clickhouse/client/server.h"
#include "clickhouse/model/shard_number.h"

namespace shunt::clickhouse {

// Specifies how to connect to the nodes of a cluster.
struct ClusterEndpoint {
  // The URL of the seed node. Its scheme and credentials are used for every node.
  Url seed_url;
  TlsOptions tls_options;
  // Maps a node's native "host:port" in the cluster definition to its HTTP address, for nodes whose
  // HTTP address cannot be discovered by SQL.
  std::map<std::string, Url> http_addresses;
};

// Thrown if a replica is unreachable and its shard has other replicas.
class ReplicaUnavailableError : public RetryableError {
  using RetryableError::RetryableError;
};

// A server that is a member of a Cluster.
struct Node : Server {
  using Server::Server;
  size_t index = 0;  // This is the node's index in Cluster::get_nodes().
  ShardNumber shard;
  // The host name and the native "host:port", as written in the cluster definition.
  std::string host;
  std::string address;
};

using Nodes = std::vector<const Node*>;

struct Shard {
  ShardNumber number;
  uint64_t weight = 0;
  // A row belongs to this shard if its sharding key modulo the cluster's total weight is in the
  // range [first_slot, first_slot + weight).
  uint64_t first_slot = 0;
  Nodes replicas;

  // Returns the replica that receives the statements that ClickHouse replicates.
  const Node& get_primary_replica() const { return *replicas.front(); }
};

// An immutable snapshot of a cluster's topology. It owns a connected Node for every replica.
class Cluster {
 public:
  // Connects to every node of the cluster `name`. Throws PreconditionError if the nodes define the
  // cluster differently, and RetryableError if a node is unreachable.
  Cluster(const ClusterEndpoint& endpoint, std::shared_ptr<const Server> seed, std::string name);

  const std::string& get_name() const { return name_; }
  const Server& get_seed() const { return *seed_; }
  const Nodes& get_nodes() const { return nodes_; }
  const std::vector<Shard>& get_shards() const { return shards_; }
  // Throws PreconditionError if `number` is out of range.
  const Shard& get_shard(ShardNumber number) const;
  std::vector<uint64_t> get_weights() const;
  uint64_t get_total_weight() const { return shards_.back().first_slot + shards_.back().weight; }
  ShardNumber find_slot_owner(uint64_t slot) const;

  // Returns whether the current cluster definition on `server` equals this snapshot.
  bool has_same_topology(const Server& server) const;

 private:
  std::shared_ptr<const Server> seed_;
  std::string name_;
  std::string topology_;
  std::vector<std::unique_ptr<Node>> owned_nodes_;
  Nodes nodes_;
  std::vector<Shard> shards_;
};

// Returns an SQL condition that is true if `slot_expression` is in the slot range of `shard`.
std::string build_slot_condition(const std::string& slot_expression, const Shard& shard);

// Calls `action` for all `nodes` in parallel and waits for the calls to return.
void run_on_nodes(const Nodes& nodes, const std::function<void(const Node&)>& action);

}  // namespace shunt::clickhouse
