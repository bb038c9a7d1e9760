#pragma once

#include "clickhouse/copy/shard_change.h"
#include "clickhouse/model/swap_state.h"
#include "clickhouse/swap/fencing_sessions.h"

namespace shunt::clickhouse {

// Persists the SwapState on every node, as one view per version in the staging database. The
// version with the highest sequence number on any node is authoritative.
class SwapStateStore {
 public:
  static constexpr std::string_view kDefaultViewPrefix = "record";

  SwapStateStore(const Table& table, const FencingSessions& sessions, std::string view_prefix)
      : table_(table), sessions_(sessions), view_prefix_(std::move(view_prefix)) {}

  // Loads the latest version from any node, without writing. Throws PreconditionError if it has an
  // unknown format or belongs to another table.
  void load_state();
  // Writes a new version to all nodes. If this throws, some nodes may have the new version;
  // is_stored_on_any_node() then returns whether any node acknowledged it.
  void store_state(const std::string& step_name);
  bool is_stored_on_any_node() const { return is_stored_on_any_node_; }

  SwapState& get_state() { return swap_state_; }
  const SwapState& get_state() const { return swap_state_; }

 private:
  std::vector<std::string> list_state_views(const Node& node) const;

  const Table& table_;
  const FencingSessions& sessions_;
  std::string view_prefix_;
  SwapState swap_state_;
  bool is_stored_on_any_node_ = false;
};

}  // namespace shunt::clickhouse
