#pragma once

#include "sharding/metadata/admin_client.h"
#include "sharding/metadata/pause_retrier.h"

namespace shunt::sharding {

// Pauses a set of tables on all routers for a few milliseconds. One object can pause repeatedly.
//
//   WritePause pause(admin_client, active_metadata, get_table_bit("users"));
//   pause.run_paused([&] { ... }, timeout, stop_token);
//
// While the action runs, no router has a write or a transaction open on the tables, and none starts
// a statement on them. The pause does not affect reads that have already started, clients that
// bypass the routers, or the open transactions of a suspended router. If this process crashes, a
// router cancels the pause.
class WritePause {
 public:
  // Acquires the cluster lock through `admin_client` and announces the pause to the routers, which
  // takes slightly longer than kLeaseDuration. `candidate_map` is the JSON that
  // commit_candidate_map() activates. Throws RetryableError if `active_metadata` is stale.
  WritePause(AdminClient& admin_client, ShardMetadata active_metadata, TableMask table_mask,
             const std::string& candidate_map = "");
  WritePause(const WritePause&) = delete;
  ~WritePause();

  // Runs `action` during a pause, retrying as PauseRetrier::run_with_retries() does. An attempt
  // also fails if the routers do not drain within get_time_budget().
  void run_paused(
      const std::function<void()>& action, milliseconds timeout, const std::stop_token& stop_token,
      const std::function<void()>& before_attempt = [] {});
  // Makes the next run_paused() also drain transactions on other tables, whose snapshots would be
  // too old for the paused tables. After several failed attempts, it stops waiting for them.
  void request_full_drain() { needs_full_drain_ = true; }
  milliseconds get_time_budget() const { return retrier_.get_time_budget(); }
  PauseRetrier& get_retrier() { return retrier_; }

  // The following methods are called from an action. They throw RetryableError if another process
  // has cancelled the pause.

  // Sets `is_fenced` in the metadata of `shard`, within the open transaction of `session` that
  // closes that shard's fence.
  void record_fence(ShardId shard, mysql::Connection& session);
  void commit_candidate_map();  // Makes the candidate map the active map.

 private:
  void announce_pause(const std::string& candidate_map);
  void write_pause_request(TableMask table_mask);
  void wait_for_drain();

  AdminClient& admin_client_;
  const ShardMetadata active_metadata_;
  const ShardId metadata_shard_;
  const TableMask table_mask_;
  bool needs_full_drain_ = false;
  std::map<ShardId, ShardMetadata> metadata_by_shard_;
  std::string request_id_;
  PauseRetrier retrier_;
};

}  // namespace shunt::sharding
