#pragma once

#include "router/executor/links.h"
#include "sharding/metadata/xa_log.h"

namespace shunt::router {

// The parts that one transaction has on the shards, and how they commit as one: see commits.h.
class Parts {
 public:
  struct Part {
    bool xa = false;
    bool wrote = false;
    bool locks = false;
    bool on_a_timer = false;
  };

  explicit Parts(Links& links) : links_(links) {}

  const std::map<sharding::ShardId, Part>& all() const { return parts_; }
  bool has(sharding::ShardId shard) const { return parts_.contains(shard); }
  bool empty() const { return parts_.empty(); }
  Part& at(sharding::ShardId shard) { return parts_.at(shard); }
  BackendConnection& link(sharding::ShardId shard);  // Throws RetryableError if it is lost.
  // The shards that a commit writes to.
  std::vector<sharding::ShardId> committers() const;

  // The first part begins with `opening`, and so do the others unless they may be prepared.
  void begin(sharding::ShardId shard, BackendConnection& link, const std::string& opening,
             bool preparable, const std::string& cluster);
  // Leaves what it has not ended to roll_back(), also if it throws.
  void commit();
  void roll_back();

 private:
  std::vector<sharding::ShardId> writers() const;
  void end(sharding::ShardId shard, const std::function<void()>& step);
  void await(sharding::ShardId shard, int replies);
  void commit_alone(sharding::ShardId shard);
  void prepare(const std::vector<sharding::ShardId>& others);
  void decide(const std::vector<sharding::ShardId>& others);
  void finish(const std::vector<sharding::ShardId>& others);

  Links& links_;
  std::map<sharding::ShardId, Part> parts_;
  sharding::ShardId first_{};
  std::optional<sharding::Xid> xid_;
};

}  // namespace shunt::router
