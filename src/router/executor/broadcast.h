#pragma once

#include "router/executor/gate.h"
#include "router/executor/query.h"
#include "sharding/metadata/admin_client.h"

namespace shunt::router {

// One change of tables for every shard, under the cluster's lock. It runs as the client, and
// shunt's own account records how far it has come.
class Broadcast {
 public:
  // The passage leads to all shards. Throws RetryableError if the lock is not to be had.
  Broadcast(const Site& site, Links& links, const Passage& passage);

  // Shard by shard. If it stops half-way, the same statement finishes it.
  OkPacket change_tables(const Query& query);

 private:
  sharding::ShardId keeper() const { return passage_.view->get_map().get_metadata_shard(); }
  void store() { sharding::write_metadata(control_.get_connection(keeper()), kept_); }
  std::string shapes(sharding::ShardId shard, const std::vector<std::string>& tables);
  void take_up(const Query& query);
  void change_one(sharding::ShardId shard, BackendConnection& link, const Query& query,
                  OkPacket& outcome);
  void announce(bool reshaped);

  Links& links_;
  const Passage& passage_;
  sharding::AdminClient control_;
  sharding::ShardMetadata kept_;
};

}  // namespace shunt::router
