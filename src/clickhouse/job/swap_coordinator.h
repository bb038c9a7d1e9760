#pragma once

#include <future>
#include <shared_mutex>

#include "clickhouse/model/move_options.h"
#include "clickhouse/swap/row_policy.h"
#include "clickhouse/swap/swap.h"

namespace shunt::clickhouse {

// Owns one table's lock, sessions and swaps, from lock acquisition until the job's state is removed
// from the servers. Not thread-safe. Every call may be retried after a RetryableError.
class SwapCoordinator {
 public:
  // Acquires the table lock, and modifies nothing else. Throws PreconditionError if it is held.
  SwapCoordinator(Table& table, GuardPlan guard_plan, const MoveOptions& options);

  // Returns whether the staging database of a running or crashed job exists on any node.
  static bool has_leftover_state(const Table& table);

  // Rolls forward or back the swap that an earlier run or a failed call left unfinished, if any.
  void recover_swap();
  // Creates missing tables and the guard, and starts the self-test. The first commit waits for it.
  void prepare_table();

  // Returns the tokens of the committed units, and drops the staging tables of all `units`.
  std::vector<std::string> commit_units(const std::vector<StagedUnit>& units);
  // Blocks merges, then commits the result of `copy_units`. Returns true if all were committed.
  bool commit_with_merges_blocked(const std::function<std::vector<StagedUnit>()>& copy_units);

  // Removes the job's state from the servers and returns nullopt. If a query that started before
  // the last swap is still running after `timeout`, keeps the guard and the SwapState and returns a
  // description of the query.
  std::optional<std::string> release_table(milliseconds timeout, const std::stop_token& stop_token);

  const SwapState& get_swap_state() const { return state_store_.get_state(); }
  std::shared_mutex& get_rename_mutex() { return rename_mutex_; }

 private:
  Swap& select_swap() { return table_.requires_offline_swap() ? *offline_swap_ : *online_swap_; }
  void run_self_test();
  void wait_for_self_test();
  void drop_staged_copies();
  std::vector<std::string> execute_swap(const std::vector<StagedUnit>& units);

  Table& table_;
  const GuardPlan guard_plan_;
  const MoveOptions& options_;
  TableLock table_lock_;
  FencingSessions sessions_;
  SwapStateStore state_store_;
  QueryMonitor query_monitor_;
  std::shared_mutex rename_mutex_;
  std::unique_ptr<Swap> online_swap_;
  std::unique_ptr<Swap> offline_swap_;
  bool is_state_known_ = false;  // True if the outcome of every statement sent so far is known.
  // True until an earlier run's staging tables have been dropped.
  bool may_have_stale_copies_ = true;
  bool is_prepared_ = false;
  bool has_passed_self_test_ = false;
  std::future<void> self_test_future_;
};

}  // namespace shunt::clickhouse
