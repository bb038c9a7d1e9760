#include "sharding/topology/in_flight_tracker.h"

#include <algorithm>

namespace shunt::sharding {

InFlightTracker::SessionEntry::SessionEntry(InFlightTracker& tracker) : tracker_(tracker) {
  const std::lock_guard lock(tracker_.mutex_);
  tracker_.sessions_.insert(this);
}

InFlightTracker::SessionEntry::~SessionEntry() {
  const std::lock_guard lock(tracker_.mutex_);
  tracker_.sessions_.erase(this);
}

// The session writes `table_mask_` and then reads `paused_mask_`, while the pausing thread does the
// reverse, so at least one of them sees the other's write.
bool InFlightTracker::SessionEntry::try_acquire_tables(TableMask requested_mask, bool is_tracked) {
  const TableMask previous_mask = table_mask_;
  if (is_tracked && (previous_mask | requested_mask) != previous_mask)
    table_mask_ = previous_mask | requested_mask;
  const TableMask paused_mask = tracker_.paused_mask_;
  if ((paused_mask & (previous_mask | requested_mask)) == 0 ||
      ((paused_mask & previous_mask) != 0 && !tracker_.is_immediate_))
    return true;
  table_mask_ = previous_mask;
  return false;
}

void InFlightTracker::pause_tables(TableMask table_mask, bool is_immediate) {
  is_immediate_ = is_immediate;
  if (paused_mask_.exchange(table_mask) != table_mask) notify_change();
}

bool InFlightTracker::is_drained() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::none_of(sessions_, [&](auto* session_entry) {
    return (session_entry->get_table_mask() & paused_mask_) != 0;
  });
}

void InFlightTracker::set_lease_expiry(Clock::time_point expiry_time) {
  if (lease_expiry_.exchange(expiry_time) != expiry_time) notify_change();
}

void InFlightTracker::notify_change() {
  const std::lock_guard lock(mutex_);
  ++change_count_;
  change_condition_.notify_all();
}

void InFlightTracker::wait_for_change(uint64_t last_change_count) const {
  std::unique_lock lock(mutex_);
  change_condition_.wait_for(lock, milliseconds(50),
                             [&] { return change_count_ != last_change_count; });
}

}  // namespace shunt::sharding
