#pragma once

#include "router/executor/settings.h"
#include "router/executor/site.h"
#include "sharding/metadata/consistency_check.h"

namespace shunt::router {

struct Client {
  uint32_t number = 0;
  const Socket& socket;
  HandshakeResponse login;
};

// One client's sessions on the shards. Each is opened when it is first needed, and again after it
// is lost, with the client's settings.
class Links {
 public:
  Links(const Site& site, const Client& client, const Settings& settings)
      : site_(site), client_(client), settings_(settings) {}

  // The view must serve the shard. Throws RetryableError and SqlError.
  BackendConnection& open(sharding::ShardId shard, const sharding::TopologySnapshot& view);
  // The same for a link that holds() has just vouched for. It is never replaced.
  BackendConnection& refresh(sharding::ShardId shard, const sharding::TopologySnapshot& view);
  // Null if there is none that works.
  BackendConnection* find(sharding::ShardId shard);
  // Whether open() would return the present link.
  bool holds(sharding::ShardId shard, const sharding::TopologySnapshot& view);
  void drop(sharding::ShardId shard);
  // Ends the replies that a failed statement has left, and drops the links that broke.
  void drain();

  // The shard's number for the client's prepared statement, which now has this text.
  uint32_t statement(sharding::ShardId shard, uint32_t id, const std::string& sql);
  PreparedStatementInfo prepare(sharding::ShardId shard, uint32_t id, const std::string& sql);
  void close_statement(uint32_t id);

  // Gives one statement the same clock on these shards and, if it `counts_alike`, the same
  // AUTO_INCREMENT values. refresh() undoes it.
  void lockstep(const std::vector<sharding::ShardId>& shards, bool counts_alike);
  // A hasty link waits only briefly for a lock, unless the client has said how long.
  void set_hasty(sharding::ShardId shard, bool hasty);

  // The link has the client's settings.
  void mark_current(sharding::ShardId shard) { seats_.at(shard).settings = settings_.version(); }
  // It holds a named lock or a temporary table, which another link would not have.
  void mark_irreplaceable(sharding::ShardId shard) { seats_.at(shard).irreplaceable = true; }
  bool lost_irreplaceable() const { return lost_irreplaceable_; }

  // A link of this client's account for one use.
  std::unique_ptr<BackendConnection> connect(sharding::ShardId shard, const Url& node,
                                             milliseconds timeout) const;

 private:
  struct Seat {
    std::unique_ptr<BackendConnection> link;
    Url node;
    Clock::time_point used;
    uint64_t settings = 0;
    uint64_t map_version = 0;  // For which it is set up. 0 if it is for none.
    bool hasty = false;
    bool irreplaceable = false;
    std::map<uint32_t, std::pair<std::string, uint32_t>> statements;
  };

  const Site& site_;
  const Client& client_;
  const Settings& settings_;
  std::map<sharding::ShardId, Seat> seats_;
  bool lost_irreplaceable_ = false;
};

}  // namespace shunt::router
