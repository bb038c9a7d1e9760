#pragma once

#include "router/analyzer/route.h"
#include "router/executor/transaction.h"

namespace shunt::router {

// A statement's route, and its links, under a map that its shards have lately confirmed.
struct Passage {
  std::shared_ptr<const sharding::TopologySnapshot> view;
  Route route;
  std::vector<BackendConnection*> links;  // One for each of the route's shards.
};

// Lets a statement through to its shards, or holds it while one fails over or the map changes.
class Gate {
 public:
  // The statement has reached its shards too late to be sure of their answer.
  class Stale : public Error {
   public:
    Stale() : Error("the map or a table has changed under the statement; try again") {}
  };

  using Plan = std::function<Route(const sharding::TopologySnapshot&)>;
  enum class Purpose {
    kStatement,  // Within the client's transaction.
    kAside,      // It begins none.
    kChange,     // The same, and it waits for shards that are still starting.
    kCommit,
  };

  Gate(const Site& site, Links& links, Transaction& transaction)
      : site_(site), links_(links), transaction_(transaction), ticket_(site.traffic) {}

  // `plan` is asked anew for each view. Throws RetryableError when the wait is too long.
  Passage pass(const Plan& plan, Purpose purpose);
  Passage to(Route::Kind kind, Purpose purpose = Purpose::kAside);
  Passage to_all(const std::vector<std::string>& tables, bool writes, Purpose purpose);
  // Once the shards have begun to answer, or one has said that it `lacks_a_table`. Throws Stale and
  // RetryableError.
  void confirm(const Passage& passage, bool lacks_a_table = false);
  // Commits, unless a shard that it wrote to has lost its one writable node.
  void commit();
  // After each statement. Without a transaction, no hold need wait for this session.
  void rest();

 private:
  struct Obstacle {
    std::string reason;
    Clock::time_point until;  // It is worth waiting for.
    bool is_hold = false;
  };

  void place(Route& route, const sharding::TopologySnapshot& view);
  static std::optional<Obstacle> outage(const Passage& passage, Clock::time_point began,
                                        Purpose purpose);
  std::optional<Obstacle> hold(const Passage& passage, Clock::time_point began,
                               sharding::TableMask wanted);
  void check_snapshots(const Passage& passage) const;
  std::optional<Obstacle> unheard_restore(const Passage& passage, Clock::time_point entered) const;
  std::vector<BackendConnection*> open_links(const Passage& passage, bool joins);

  const Site& site_;
  Links& links_;
  Transaction& transaction_;
  sharding::InFlightTracker::SessionEntry ticket_;
  std::shared_ptr<const sharding::TopologySnapshot>
      opened_under_;              // When the transaction's first shard joined.
  sharding::TableMask used_ = 0;  // By its statements so far.
  bool turns_ = false;            // The last one went on to other tables.
};

}  // namespace shunt::router
