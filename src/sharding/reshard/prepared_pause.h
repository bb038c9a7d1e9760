#pragma once

#include <thread>

#include "sharding/metadata/write_pause.h"
#include "sharding/reshard/reshard_state.h"

namespace shunt::sharding {

// A WritePause on the tables that a shard map change affects, together with the AdminClient whose
// sessions hold the cluster lock for it.
struct PreparedPause {
  PreparedPause(const ReshardState& state, const Accounts& accounts,
                const std::string& candidate_map);

  AdminClient admin_client;
  WritePause write_pause;
};

// Caches one PreparedPause for the duration of a lease (kLeaseDuration). Preparing a pause takes
// that long, so reusing the cached one saves the wait.
class PreparedPauseCache {
 public:
  // Replaces the cached pause with `prepared_pause` and restarts the expiry timer.
  void store_pause(std::unique_ptr<PreparedPause> prepared_pause);
  // Removes and returns the cached pause. Returns null if there is none or it has expired.
  std::unique_ptr<PreparedPause> take_pause();

 private:
  // Only `expiry_thread_` may access it while that thread runs.
  std::unique_ptr<PreparedPause> prepared_pause_;
  std::jthread expiry_thread_;
};

}  // namespace shunt::sharding
