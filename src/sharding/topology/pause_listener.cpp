#include "sharding/topology/pause_listener.h"

#include <format>

#include "base/strings.h"
#include "sharding/metadata/admin_client.h"

namespace shunt::sharding {

PauseListener::PauseListener(TopologyMonitor& topology_monitor, InFlightTracker& in_flight_tracker,
                             const Accounts& accounts)
    : topology_monitor_(topology_monitor),
      in_flight_tracker_(in_flight_tracker),
      accounts_(accounts),
      router_id_(generate_random_token()),
      thread_([this](const std::stop_token& stop_token) { run_listener_loop(stop_token); }) {}

void PauseListener::run_listener_loop(const std::stop_token& stop_token) {
  while (!stop_token.stop_requested()) {
    const auto snapshot = topology_monitor_.get_snapshot();
    const ShardStatus& metadata_shard_status =
        snapshot->shards.at(snapshot->get_map().get_metadata_shard());
    try {
      if (snapshot->has_pending_pause() && metadata_shard_status.is_writable) {
        poll_pause_requests(*metadata_shard_status.node, snapshot->routing_schema->metadata.version,
                            stop_token);
      }
    } catch (const Error&) {
      in_flight_tracker_.set_lease_expiry({});
      sleep_for(milliseconds(20), stop_token);
    }
    // Without a lease, a pending pause is enough to block the sessions, so the mask can be cleared.
    in_flight_tracker_.set_lease_expiry({});
    in_flight_tracker_.pause_tables(0);
    topology_monitor_.wait_for_change(snapshot);
  }
}

// The router writes its heartbeat and then reads the request, while WritePause writes the request
// and then reads the heartbeats, so at least one of them sees the other's write.
void PauseListener::poll_pause_requests(const Url& metadata_node, uint64_t map_version,
                                        const std::stop_token& stop_token) {
  mysql::Connection connection = connect_as_admin(accounts_, metadata_node);
  const mysql::QueryLimits query_limits{kLeaseDuration, stop_token};
  auto should_keep_polling = [&] {
    const auto snapshot = topology_monitor_.get_snapshot();
    const ShardStatus& shard_status = snapshot->shards.at(snapshot->get_map().get_metadata_shard());
    return snapshot->has_pending_pause() &&
           snapshot->routing_schema->metadata.version == map_version && shard_status.is_writable &&
           shard_status.node->get_address() == metadata_node.get_address();
  };
  std::string current_request_id;
  std::string acknowledged_request_id;
  for (Clock::time_point heartbeat_time; !stop_token.stop_requested() && should_keep_polling();) {
    const bool is_heartbeat_due = Clock::now() - heartbeat_time >= kPollInterval;
    if (is_heartbeat_due) {
      heartbeat_time = Clock::now();
      connection.execute(std::format("REPLACE {} VALUES ('{}', '{}', 0, UTC_TIMESTAMP(6))",
                                     kPauseTable, router_id_, acknowledged_request_id),
                         query_limits);
    }
    const mysql::QueryResult pause_request =
        connection.execute(std::format("SELECT round, marks, version FROM {}, {} WHERE router = ''",
                                       kPauseTable, kMetadataTable),
                           query_limits);
    if (pause_request.get_uint64(0, 2) > map_version)
      return topology_monitor_.apply_metadata(read_metadata(connection).value());
    // If the lease has expired, WritePause may have proceeded without waiting for this router, so
    // the pause applies immediately.
    if (std::exchange(current_request_id, pause_request.get_string()) != current_request_id ||
        pause_request.get_uint64(0, 1) == 0 || !in_flight_tracker_.has_valid_lease(Clock::now())) {
      in_flight_tracker_.pause_tables(pause_request.get_uint64(0, 1),
                                      !in_flight_tracker_.has_valid_lease(Clock::now()));
    }
    if (is_heartbeat_due) in_flight_tracker_.set_lease_expiry(heartbeat_time + kLeaseDuration);
    if (pause_request.get_uint64(0, 1) != 0 && acknowledged_request_id != current_request_id &&
        in_flight_tracker_.is_drained()) {
      acknowledged_request_id = current_request_id;
      heartbeat_time = {};
    } else {
      sleep_for(milliseconds(2), stop_token);
    }
  }
}

}  // namespace shunt::sharding
