#pragma once

#include <atomic>
#include <condition_variable>
#include <set>

#include "base/wait.h"
#include "sharding/metadata/table_mask.h"

namespace shunt::sharding {

// Tracks the tables that one router's sessions are using, and blocks new statements on paused
// tables. Thread-safe.
class InFlightTracker {
 public:
  // Registers one session with the tracker for the lifetime of this object.
  class SessionEntry {
   public:
    explicit SessionEntry(InFlightTracker& tracker);
    SessionEntry(const SessionEntry&) = delete;
    ~SessionEntry();

    // Returns false if a pause requires the session to wait before using `requested_mask`. If
    // `is_tracked`, a later pause waits for these tables until release_tables() is called.
    bool try_acquire_tables(TableMask requested_mask, bool is_tracked);
    void release_tables() { table_mask_.store(0, std::memory_order_release); }
    TableMask get_table_mask() const { return table_mask_; }

   private:
    InFlightTracker& tracker_;
    std::atomic<TableMask> table_mask_ = 0;
  };

  // Pauses the tables in `table_mask`; a mask of 0 ends the pause. Sessions that have already
  // acquired a paused table may continue, unless `is_immediate`.
  void pause_tables(TableMask table_mask, bool is_immediate = false);
  bool is_drained() const;

  // While a pause is pending, the router may execute statements only until `expiry_time`, because
  // WritePause does not wait for it beyond that time.
  void set_lease_expiry(Clock::time_point expiry_time);
  bool has_valid_lease(Clock::time_point now) const { return now < lease_expiry_.load(); }

  // The count increases whenever the paused mask or the lease expiry changes. wait_for_change()
  // returns when it differs from `last_change_count`, or after 50 ms.
  uint64_t get_change_count() const { return change_count_; }
  void wait_for_change(uint64_t last_change_count) const;

 private:
  void notify_change();

  mutable std::mutex mutex_;
  mutable std::condition_variable change_condition_;
  std::set<const SessionEntry*> sessions_;
  std::atomic<TableMask> paused_mask_ = 0;
  std::atomic<bool> is_immediate_ = false;
  std::atomic<Clock::time_point> lease_expiry_;
  std::atomic<uint64_t> change_count_ = 0;
};

}  // namespace shunt::sharding
