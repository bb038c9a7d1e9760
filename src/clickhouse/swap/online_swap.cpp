// model/swap.pml is a Spin model of this protocol. It shows the failure that each step prevents.

#include "clickhouse/copy/unthrottled_context.h"
#include "clickhouse/swap/merge_blocker.h"
#include "clickhouse/swap/part_operations.h"
#include "clickhouse/swap/read_guard.h"
#include "clickhouse/swap/rebase.h"
#include "clickhouse/swap/swap.h"
#include "clickhouse/swap/swap_preconditions.h"

namespace shunt::clickhouse {
namespace {

using Phase = SwapState::Phase;

class OnlineSwap final : public Swap {
 public:
  OnlineSwap(SwapContext swap_context, bool is_guarded, SwapObserver observer)
      : swap_context_(swap_context),
        table_(swap_context.table),
        swap_state_(swap_context.state_store.get_state()),
        is_guarded_(is_guarded),
        observer_(std::move(observer)),
        read_guard_(swap_context.table, swap_context.sessions) {}

  std::vector<std::string> commit_units(std::vector<StagedUnit> units) override {
    table_.check_schema_unchanged();
    sync_replicas(table_, swap_context_.sessions, table_.local_name, merge_shard_changes(units));
    remove_obsolete_units(table_, table_.local_name, units);
    if (units.empty()) return roll_back();

    record_intent(units);
    hide_new_parts();
    if (!block_merges_and_rebase(units)) return roll_back();

    record_attach(units);
    attach_new_parts(swap_context_, units);
    notify_observer("attach");
    table_.check_schema_unchanged();
    if (!remove_stale_units(table_, table_.local_name, units) ||
        !verify_new_parts(swap_context_, units) ||
        !preserves_key_colocation(table_, table_.local_name, swap_state_.shard_changes)) {
      return roll_back();
    }
    flush_new_parts(swap_context_);

    schedule_switch();
    record_commit_and_switch();  // From here on, recovery rolls the swap forward.
    notify_observer("switch");
    roll_forward();
    return swap_state_.unit_tokens;
  }

  void recover_swap() override {
    last_drop_time_ = Clock::now();
    // Storing a new version supersedes any version that reached only some of the nodes.
    if (swap_state_.sequence_number > 0) swap_context_.state_store.store_state("recover");
    if (swap_state_.is_in_progress() && !swap_state_.partition_checkpoints.empty()) {
      // A server restart may have reset SYSTEM STOP MERGES.
      block_merges(swap_context_, get_affected_nodes(table_, swap_state_.shard_changes));
    }
    if (swap_state_.phase != Phase::kCommitted) {
      roll_back();
      return;
    }
    sync_replicas(table_, swap_context_.sessions, table_.local_name, swap_state_.shard_changes);
    const auto check_result = check_committed_parts(swap_context_);
    if (check_result) return roll_forward();
    if (!swap_context_.should_force) {
      throw NonRetryableError(
          "{}, so the source parts were not dropped. Restore that server's data, or abandon the "
          "swap with `shunt clickhouse repair --force`, which drops no parts",
          check_result.error());
    }
    finish_swap(Phase::kRolledBack);
  }

  void suspend_merges() override {
    save_merge_settings(swap_context_, table_.get_nodes());
    swap_context_.state_store.store_state("intent");
    block_merges(swap_context_, table_.get_nodes());
  }

  std::optional<std::string> find_stale_query() const override {
    return swap_state_.stale_read_filter.empty()
               ? std::nullopt
               : swap_context_.query_monitor.find_query_started_before(last_drop_time_);
  }

 private:
  void record_intent(const std::vector<StagedUnit>& units) {
    if (!find_stale_query()) swap_state_.stale_read_filter = {};
    initialize_intent(swap_state_, units);
    swap_state_.is_offline = false;
    swap_state_.is_guarded = is_guarded_;
    save_merge_settings(swap_context_, get_affected_nodes(table_, swap_state_.shard_changes));
    swap_context_.state_store.store_state("intent");
  }

  void hide_new_parts() {
    if (!swap_state_.is_guarded) return;
    read_guard_.hide_new_parts(swap_state_);
    swap_context_.query_monitor.wait_for_running_queries();
  }

  // Blocks merges, rebases `units` and removes the stale ones. Returns true if any unit remains.
  bool block_merges_and_rebase(std::vector<StagedUnit>& units) {
    try {
      if (!block_merges(swap_context_, get_affected_nodes(table_, swap_state_.shard_changes)))
        return false;
      sync_replicas(table_, swap_context_.sessions, table_.local_name, swap_state_.shard_changes);
      if (rebase_units(table_, table_.local_name, units,
                       UnthrottledContext(swap_context_.query_monitor.get_reader_timeout())
                           .get_stop_token())) {
        record_intent(units);  // The residual parts must be recorded and hidden too.
        hide_new_parts();
      }
      remove_stale_units(table_, table_.local_name, units);
      return !units.empty();
    } catch (const Error&) {
      // This is safe because no part is attached yet.
      run_best_effort([&] { restore_merge_settings(swap_context_); });
      throw;
    }
  }

  void record_attach(const std::vector<StagedUnit>& units) {
    initialize_intent(swap_state_, units);
    swap_state_.partition_checkpoints = read_max_blocks(swap_context_);
    auto start_time = Clock::now();
    swap_context_.state_store.store_state("mark");
    round_trip_time_ = std::chrono::duration_cast<milliseconds>(Clock::now() - start_time);
  }

  // Selects a `switch_time` that no server clock reaches before the guard is updated on all nodes.
  // Until switch_visibility(), queries that start at or after it fail, so a crash between two
  // nodes' updates cannot cause inconsistent results.
  void schedule_switch() {
    if (!swap_state_.is_guarded) return;
    try {
      for (milliseconds lead_time = milliseconds(150) + 6 * round_trip_time_;
           lead_time < std::chrono::minutes(1); lead_time *= 2) {
        swap_state_.switch_time =
            (swap_context_.query_monitor.read_clocks().max_time_ms + lead_time.count()) / 1000 + 1;
        read_guard_.reject_new_queries(swap_state_);
        if (swap_context_.query_monitor.read_clocks().max_time_ms < swap_state_.switch_time * 1000)
          return;
      }
      throw RetryableError(
          "cannot schedule the switch of {}: updating the read guard on all nodes took longer than "
          "every lead time under 1 minute",
          table_.local_name.to_string());
    } catch (const Error&) {
      run_best_effort([&] { read_guard_.hide_new_parts(swap_state_); });
      throw;
    }
  }

  void record_commit_and_switch() {
    swap_state_.phase = Phase::kCommitted;
    try {
      swap_context_.state_store.store_state("commit");
    } catch (const Error&) {
      if (swap_state_.is_guarded && swap_context_.state_store.is_stored_on_any_node()) {
        run_best_effort([&] { read_guard_.switch_visibility(swap_state_); });
      }
      throw;
    }
    if (swap_state_.is_guarded) read_guard_.switch_visibility(swap_state_);
  }

  void roll_forward() {
    if (swap_state_.is_guarded) {
      swap_context_.query_monitor.wait_for_clocks(swap_state_.switch_time);
      // Running queries can finish before the guard rejects them.
      swap_context_.query_monitor.wait_for_running_queries();
      read_guard_.reject_old_queries(swap_state_);
      swap_context_.query_monitor.wait_for_running_queries();
      notify_observer("fence");
    }
    drop_old_parts(swap_context_);
    if (swap_state_.is_guarded) {
      swap_state_.stale_read_filter = {swap_state_.switch_time,
                                       swap_context_.query_monitor.read_clocks().max_time_ms / 1000,
                                       swap_state_.shard_changes};
      for (ShardChange& shard_change : swap_state_.stale_read_filter.dropped_changes)
        shard_change.new_parts.clear();
    }
    finish_swap(Phase::kDone);
    notify_observer("drop");
  }

  std::vector<std::string> roll_back() {
    if (swap_state_.phase == Phase::kIntent) {
      if (swap_state_.is_guarded) read_guard_.hide_new_parts(swap_state_);
      drop_new_parts(swap_context_);
      for (const ShardChange& shard_change : swap_state_.shard_changes) {
        if (!swap_state_.is_guarded || swap_state_.partition_checkpoints.empty()) break;
        for (const Part& part : shard_change.new_parts)
          swap_state_.stale_read_filter.rolled_back_uuids.push_back(part.uuid);
      }
      finish_swap(Phase::kRolledBack);
    } else if (!swap_state_.saved_merge_settings.empty()) {
      release_table();
    }
    return {};
  }

  void finish_swap(Phase phase) {
    last_drop_time_ = Clock::now();
    swap_state_.phase = phase;
    swap_context_.state_store.store_state("settled");
    release_table();
  }

  void release_table() {
    if (swap_state_.is_guarded) read_guard_.apply_stale_read_filter(swap_state_);
    unblock_merges(swap_context_);
  }

  // Runs `action` and ignores its errors, so that one unreachable node does not keep queries
  // failing or merges blocked on the other nodes.
  static void run_best_effort(const std::function<void()>& action) {
    try {
      action();
    } catch (const Error&) {
      return;
    }
  }

  void notify_observer(std::string_view step_name) const {
    if (observer_) observer_(step_name);
  }

  SwapContext swap_context_;
  const Table& table_;
  SwapState& swap_state_;
  const bool is_guarded_;
  SwapObserver observer_;
  ReadGuard read_guard_;
  milliseconds round_trip_time_{};
  Clock::time_point last_drop_time_ = Clock::now();
};

}  // namespace

std::unique_ptr<Swap> make_online_swap(SwapContext swap_context, bool is_guarded,
                                       SwapObserver observer) {
  return std::make_unique<OnlineSwap>(swap_context, is_guarded, std::move(observer));
}

}  // namespace shunt::clickhouse
