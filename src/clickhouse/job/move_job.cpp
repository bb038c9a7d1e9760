#include "clickhouse/job/move_job.h"

#include <atomic>
#include <deque>
#include <format>

#include "clickhouse/job/load_monitor.h"
#include "clickhouse/job/preflight.h"
#include "clickhouse/job/preview.h"
#include "clickhouse/job/status.h"
#include "clickhouse/job/table_mover.h"

namespace shunt::clickhouse {
namespace {

constexpr std::string_view kCompletedCursor = "reached";

class MoveJob final : public job::Job {
 public:
  MoveJob(Tables tables, std::unique_ptr<MoveStrategy> strategy, MoveOptions options)
      : tables_(std::move(tables)), strategy_(std::move(strategy)), options_(std::move(options)) {
    for (Table& table : tables_) movers_.emplace_back(table, strategy_.get(), options_);
  }

  job::JobDescriptor get_descriptor() const override {
    const Table& first_table = tables_.front();
    // The job key uses the first shard's address, so that it does not depend on the seed node.
    return {.kind = "clickhouse " + (strategy_ ? strategy_->get_name() : "repair"),
            .job_key = std::format(
                "{}.{}{} at {}", first_table.distributed_table.name.database,
                tables_.size() == 1 ? first_table.distributed_table.name.table : "*",
                strategy_ ? strategy_->get_description() : "",
                first_table.cluster->get_shards().front().get_primary_replica().address),
            .size_unit = "bytes",
            .replans_on_resume = true,
            .max_commit_units = 16,
            .max_commit_size = kMaxCommitBytes};
  }

  job::JobReport preview_plan() override {
    std::vector<job::JobReport> reports;
    for (TableMover& mover : movers_) {
      if (!strategy_ || SwapCoordinator::has_leftover_state(mover.get_table())) {
        reports.push_back(describe_leftover_state(mover.get_table()));
        continue;
      }
      mover.run_preflight_checks();
      auto units = mover.plan_units();
      reports.push_back(describe_plan(mover.get_table(), *strategy_, mover.get_guard_plan(),
                                      mover.get_inventory().get_parts_by_shard(), units, options_));
    }
    return combine_reports(reports);
  }

  void open(job::JobContext& context) override {
    for (TableMover& mover : movers_) mover.recover_previous_job(context);
  }

  job::UnitBatch plan_batch(const job::PlannerState& planner_state,
                            job::JobContext& context) override {
    if (!strategy_ || planner_state.cursor == kCompletedCursor)
      return {.cursor = planner_state.cursor};
    // The journal must record completion before the SwapState is dropped. Otherwise the next run
    // would fail to find the moved part.
    if (movers_.front().is_completed()) return {.cursor = std::string(kCompletedCursor)};
    if (strategy_->is_completed_by_any_commit() && planner_state.done_unit_count > 0) return {};

    for (; checked_table_count_ < movers_.size(); ++checked_table_count_) {
      movers_[checked_table_count_].run_preflight_checks();
      for (const std::string& warning :
           collect_warnings(movers_[checked_table_count_].get_table(), *strategy_))
        context.log_message(warning);
    }
    for (;; ++current_table_index_) {
      TableMover& mover = movers_[current_table_index_];
      auto units = mover.plan_next_round(planner_state, context);
      if (!units.empty())
        return {std::move(units), "", job::UnitBatch::NextPlan::kAfterAllUnitsEnd};
      if (current_table_index_ + 1 == movers_.size()) return {};
      mover.release_table({}, context.get_stop_token());
    }
  }

  std::vector<job::JobStep> get_steps() override {
    return {
        {"copy", [this](auto& unit,
                        auto& context) { movers_[current_table_index_].copy_unit(unit, context); }},
        {"verify", [this](auto& unit, auto& context) {
           movers_[current_table_index_].verify_unit(unit, context);
         }}};
  }

  std::vector<int64_t> commit_units(std::span<const job::WorkUnit> units,
                                    job::JobContext& /*control*/) override {
    return movers_[current_table_index_].commit_units(units);
  }

  job::LoadStatus get_load_status() override {
    return read_load_status(movers_[current_table_index_].get_table(), options_);
  }

  std::vector<job::ShardSize> get_shard_sizes() override {
    std::vector<job::ShardSize> shard_sizes;
    for (const TableMover& mover : movers_) shard_sizes.append_range(mover.get_shard_sizes());
    return shard_sizes;
  }

  void close(CloseReason close_reason, job::JobContext& context) override {
    std::vector<std::string> stale_queries;
    for (TableMover& mover : movers_) {
      auto stale_query = mover.release_table(options_.reader_timeout, {});
      if (stale_query && close_reason == CloseReason::kDone) {
        context.log_message(std::format(
            "all rows are moved; the guard remains installed until {} ends", *stale_query));
        stale_query = mover.release_table(options_.wait_timeout, context.get_stop_token());
      }
      if (stale_query) stale_queries.push_back(*stale_query);
    }
    if (stale_queries.empty()) return;
    throw NonRetryableError(
        "{} started before the last commit and is still running, so the guard remains installed. "
        "Merges are not blocked. Run this command again after the query has ended",
        join_strings(stale_queries, ", and "));
  }

 private:
  Tables tables_;
  std::unique_ptr<MoveStrategy> strategy_;
  MoveOptions options_;
  std::deque<TableMover> movers_;
  size_t checked_table_count_ = 0;
  // It is incremented only when no unit is in progress.
  std::atomic<size_t> current_table_index_ = 0;
};

}  // namespace

std::unique_ptr<job::Job> make_move_job(Tables tables, std::unique_ptr<MoveStrategy> strategy,
                                        MoveOptions options) {
  return std::make_unique<MoveJob>(std::move(tables), std::move(strategy), std::move(options));
}

}  // namespace shunt::clickhouse
