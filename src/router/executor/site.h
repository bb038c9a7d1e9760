#pragma once

#include "router/protocol/backend_connection.h"
#include "sharding/topology/in_flight_tracker.h"
#include "sharding/topology/topology_monitor.h"

namespace shunt::router {

// The largest packet that a client may send.
constexpr size_t kLongestRequest = 64 << 20;

// The clients of one router, so that one can KILL another. Any thread may call.
class Roster {
 public:
  struct Entry {
    const Socket* socket = nullptr;
    std::string user;
    std::map<sharding::ShardId, std::pair<Url, uint32_t>> sessions;  // On the shards.
  };

  Roster();

  // Returns the client's number. The socket must last until leave().
  uint32_t enter(const Socket& socket);
  void leave(uint32_t client);
  // Does nothing if there is no such client.
  void with(uint32_t client, const std::function<void(Entry&)>& action);
  void interrupt_all();
  size_t size();

 private:
  std::mutex mutex_;
  std::map<uint32_t, Entry> entries_;
  uint32_t next_;
};

struct Counts {
  std::atomic<uint64_t> requests = 0;
  std::atomic<uint64_t> errors = 0;
};

// What the sessions of one router share.
struct Site {
  const sharding::Accounts& accounts;
  const sharding::TopologyMonitor& watch;
  sharding::InFlightTracker& traffic;
  Roster& roster;
  Counts& counts;
  sharding::LogCallback log;
  sharding::ShardId home{};
  TlsContext client_tls;  // Null if none is offered.
  bool requires_tls = false;
  TlsContext shard_tls;
};

}  // namespace shunt::router
