#pragma once

#include "router/analyzer/route.h"
#include "router/executor/parts.h"

namespace shunt::router {

// A client's transaction. A shard joins it with the first statement that needs the shard.
class Transaction {
 public:
  struct Opening {
    std::string sql = "BEGIN";
    bool snapshot = false;
    bool read_only = false;
    bool read_write = false;
  };
  struct Characteristic {
    std::string sql;
    bool serializable = false;

    bool operator==(const Characteristic&) const = default;
  };

  Transaction(Links& links, const Settings& settings)
      : links_(links), settings_(settings), parts_(links) {}

  bool open() const { return begun_ || !parts_.empty() || !lost_.empty(); }
  // Whether the next statement is a part of one.
  bool takes_statements() const { return begun_ || !settings_.autocommit(); }
  bool has_joined() const { return !parts_.empty(); }
  std::vector<sharding::ShardId> committers() const { return parts_.committers(); }

  // For the next one: SET TRANSACTION ...
  void set_characteristics(Characteristic next);
  void begin(Opening opening);
  // That shard joins each transaction first. MySQL allows no temporary table in an XA part.
  void lead_with(std::optional<sharding::ShardId> shard) { leader_ = shard; }
  // The link for a statement that makes no shard join it, and the links for one that does. A write
  // to several shards under autocommit gets a transaction of its own.
  BackendConnection& beside(sharding::ShardId shard, const sharding::TopologySnapshot& view);
  std::vector<BackendConnection*> join(const Route& route, const sharding::TopologySnapshot& view);
  bool is_of_one_statement() const { return of_one_statement_; }
  // Throws if a part of it has been lost, until the client ends it.
  void check() const;
  // Rolls back and throws a retryable error, if it began under a map that placed some of those
  // tables otherwise.
  void check_map(const sharding::TopologySnapshot& view, sharding::TableMask tables);
  // Its snapshots may hold rows that have been cleaned up since.
  const sharding::TableShards& strays(const sharding::TopologySnapshot& view);

  // Runs a statement on several of its shards, and undoes it on all if it throws.
  void atomically(const Route& route, const std::function<void()>& statement);
  // Both leave no transaction open, even if they throw.
  void commit();
  void roll_back();
  // Runs `end`, and begins another with the same isolation level and access mode.
  void chain(const std::function<void()>& end);

  enum class Savepoint { kSet, kRollBack, kRelease };
  void savepoint(Savepoint action, const std::string& name);

  // After an error, with the links drained: if a shard has ended its part, this ends the rest.
  // Returns the error to tell the client.
  SqlError review(const SqlError& error);

 private:
  bool is_serializable() const;
  bool is_preparable() const;
  void note(const Route& route, bool locks);
  void enter(sharding::ShardId shard, BackendConnection& link,
             const sharding::TopologySnapshot& view);
  void lose(sharding::ShardId shard);

  Links& links_;
  const Settings& settings_;
  Parts parts_;
  std::optional<sharding::ShardId> leader_;
  bool begun_ = false;
  bool of_one_statement_ = false;
  bool hasty_ = false;  // The last statement was, on some shard.
  Clock::time_point joined_at_;
  Opening opening_;
  std::vector<Characteristic> characteristics_;
  std::vector<std::string> savepoints_;
  std::shared_ptr<const sharding::RoutingSchema> layout_;  // When its first shard joined.
  sharding::TableShards strays_;
  std::string lost_;
};

}  // namespace shunt::router
