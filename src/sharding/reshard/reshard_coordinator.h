#pragma once

#include "job/engine/job.h"
#include "sharding/metadata/catalog.h"
#include "sharding/reshard/prepared_pause.h"
#include "sharding/reshard/reshard_state.h"
#include "sharding/reshard/table_replicator.h"
#include "sharding/reshard/triggers.h"

namespace shunt::sharding {

// Executes the cluster-wide steps of a reshard. Each step is idempotent and is driven by the
// metadata stored on the shards. model/switch.pml model-checks the protocol. The steps are:
//
// 1. begin_reshard() records which shards may hold copies, for the routers to read, and installs
//    the capture triggers. The caller then copies and verifies the rows.
// 2. run_cutover() pauses the routers, closes the fences, and commits the new map on the metadata
//    shard.
// 3. finalize_triggers() replaces the capture triggers with guard triggers or, on rollback, drops
//    them. The caller then deletes the rows that the active map assigns to other shards.
// 4. end_reshard() drops the change logs and deletes the ReshardRecord.
//
// `state`, `connections` and `accounts` must outlive the coordinator.
class ReshardCoordinator {
 public:
  ReshardCoordinator(ReshardState& state, ShardConnections& connections,
                     std::vector<RowMove> row_moves, const Accounts& accounts,
                     milliseconds timeout);

  const std::vector<RowMove>& get_row_moves() const { return row_moves_; }
  TableReplicator& get_replicator(const RowMove& row_move) {
    return replicators_.at({row_move.table, row_move.source_shard});
  }

  // If `is_cutover_imminent`, the prepared pause is cached, so that run_cutover() need not wait for
  // the routers' leases again.
  void begin_reshard(job::JobContext& job_context, bool is_cutover_imminent);
  // Applies the change logs until the backlog is small or stops shrinking.
  void apply_change_logs(const std::stop_token& stop_token);
  // Calls `write_rows`, which writes to a target shard. A stale copy there may hold a unique value
  // that the write needs, so after a duplicate-key error this applies the change logs and retries.
  void retry_on_duplicate_key(const std::function<void()>& write_rows,
                              const std::stop_token& stop_token);
  void run_cutover(job::JobContext& job_context);
  void finalize_triggers(job::JobContext& job_context, const std::stop_token& stop_token);
  void end_reshard();

  // Throws NonRetryableError if a moving table on `shard` was altered after the job started.
  void check_schemas_unchanged(ShardId shard);
  // These return the longest write pause of the cutover and of all steps, respectively.
  Clock::duration get_cutover_pause_duration() const { return cutover_pause_duration_; }
  Clock::duration get_longest_pause_duration() const { return longest_pause_duration_; }

 private:
  std::unique_ptr<PreparedPause> run_with_write_pause(
      const std::string& candidate_map, job::JobContext& job_context,
      const std::function<void(AdminClient&, WritePause&)>& action);
  void publish_reshard_record(const std::optional<ReshardRecord>& reshard_record);
  void wait_for_prepared_transactions(job::JobContext& job_context);
  TriggerPlan build_capture_plan();

  void try_cutover(AdminClient& admin_client, WritePause& write_pause, const Catalog& new_catalog);
  void check_capture_triggers();
  void check_shard_addresses(AdminClient& admin_client) const;
  std::string describe_uncommitted_writers();

  ReshardState& state_;
  const MapDiff& map_diff_;
  ShardConnections& connections_;
  const FencingToken fencing_token_;
  const Accounts& accounts_;
  const milliseconds timeout_;
  const std::vector<RowMove> row_moves_;
  std::map<std::pair<std::string, ShardId>, TableReplicator> replicators_;
  std::map<ShardId, std::map<std::string, std::string>> expected_schemas_;
  Clock::duration cutover_pause_duration_{};
  Clock::duration longest_pause_duration_{};
  // Passes the prepared pause from begin_reshard() to run_cutover().
  PreparedPauseCache pause_cache_;
};

}  // namespace shunt::sharding
