#pragma once

#include "sharding/topology/in_flight_tracker.h"
#include "sharding/topology/topology_monitor.h"

namespace shunt::sharding {

// The router's side of the WritePause protocol. While a pause is pending, its thread writes
// heartbeats to kPauseTable on the metadata shard and polls that table every few milliseconds. On a
// pause request it blocks the router's sessions, and acknowledges once they have drained.
class PauseListener {
 public:
  PauseListener(TopologyMonitor& topology_monitor, InFlightTracker& in_flight_tracker,
                const Accounts& accounts);

 private:
  void run_listener_loop(const std::stop_token& stop_token);
  void poll_pause_requests(const Url& metadata_node, uint64_t map_version,
                           const std::stop_token& stop_token);

  TopologyMonitor& topology_monitor_;
  InFlightTracker& in_flight_tracker_;
  const Accounts& accounts_;
  const std::string router_id_;
  std::jthread thread_;
};

}  // namespace shunt::sharding
