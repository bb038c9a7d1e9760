#pragma once

#include "clickhouse/copy/copier.h"
#include "clickhouse/job/swap_coordinator.h"
#include "clickhouse/planner/move_strategy.h"

namespace shunt::clickhouse {

// Applies a MoveStrategy to one table, in rounds. Each round is planned from the current parts on
// the servers, so it accounts for merges, inserts and crashes during the previous round.
class TableMover {
 public:
  // `strategy` is null if the mover only recovers the state of a previous job.
  TableMover(Table& table, const MoveStrategy* strategy, const MoveOptions& options);

  const Table& get_table() const { return table_; }
  const GuardPlan& get_guard_plan();
  const PartInventory& get_inventory() const { return inventory_; }
  // Returns the shard sizes of the last plan, adjusted for the commits since then.
  const std::vector<job::ShardSize>& get_shard_sizes() const { return shard_sizes_; }

  void run_preflight_checks();
  // Returns the units that remain to be moved. It does not modify the servers.
  std::vector<PartMoves> plan_units(const std::stop_token& stop_token = {});

  // If a previous job left state on the servers, acquires the table lock and recovers its swap.
  void recover_previous_job(job::JobContext& context);
  // Returns true if the strategy moves a single part and that part has been committed.
  bool is_completed() const { return is_completed_; }

  // Returns the work units of the next round, or an empty vector if nothing remains to be moved.
  std::vector<job::WorkUnit> plan_next_round(const job::PlannerState& planner_state,
                                             job::JobContext& context);
  void copy_unit(job::WorkUnit& unit, job::JobContext& context) const;
  void verify_unit(job::WorkUnit& unit, job::JobContext& context) const;
  std::vector<int64_t> commit_units(std::span<const job::WorkUnit> units);

  // Calls SwapCoordinator::release_table() if the table is locked, and returns its result.
  std::optional<std::string> release_table(milliseconds timeout, const std::stop_token& stop_token);

 private:
  SwapCoordinator& get_coordinator();
  void update_completion();
  void update_shard_sizes(const std::vector<PartMoves>& units);
  void record_committed_unit(const StagedUnit& unit);
  void flush_distributed_queues(job::JobContext& context) const;
  bool wait_for_mutations(const std::vector<PartMoves>& units, job::JobContext& context) const;
  void check_round_limits(const job::PlannerState& planner_state,
                          const std::vector<PartMoves>& units);
  bool move_remainder();
  // Returns false if the strategy moves one named part, which a merged part must not replace.
  bool should_follow_merges() const { return !strategy_->is_completed_by_any_commit(); }

  Table& table_;
  const MoveStrategy* strategy_;
  const MoveOptions& options_;
  PartInventory inventory_;
  std::optional<GuardPlan> guard_plan_;
  std::optional<bool> has_cross_partition_keys_;
  std::unique_ptr<SwapCoordinator> coordinator_;
  std::unique_ptr<Copier> copier_;
  std::vector<job::ShardSize> shard_sizes_;
  bool is_completed_ = false;
  bool is_remainder_round_ = false;
  int round_count_ = 0;
  int stalled_round_count_ = 0;
  uint64_t previous_done_count_ = 0;
};

}  // namespace shunt::clickhouse
