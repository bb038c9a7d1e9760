#include "sharding/reshard/prepared_pause.h"

namespace shunt::sharding {

PreparedPause::PreparedPause(const ReshardState& state, const Accounts& accounts,
                             const std::string& candidate_map)
    : admin_client(state.map_diff.get_all_shards(), accounts),
      write_pause(admin_client, *state.active_metadata,
                  get_table_mask(state.map_diff.old_map.get_changed_tables(state.map_diff.new_map)),
                  candidate_map) {}

void PreparedPauseCache::store_pause(std::unique_ptr<PreparedPause> prepared_pause) {
  take_pause();
  prepared_pause_ = std::move(prepared_pause);
  expiry_thread_ = std::jthread([this](const std::stop_token& stop_token) {
    if (sleep_for(kLeaseDuration, stop_token)) prepared_pause_.reset();
  });
}

std::unique_ptr<PreparedPause> PreparedPauseCache::take_pause() {
  expiry_thread_ = {};
  return std::move(prepared_pause_);
}

}  // namespace shunt::sharding
