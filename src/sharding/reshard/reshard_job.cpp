#include "sharding/reshard/reshard_job.h"

#include <algorithm>
#include <filesystem>
#include <format>

#include "base/json.h"
#include "base/parallel.h"
#include "base/units.h"
#include "sharding/metadata/active_map.h"
#include "sharding/metadata/consistency_check.h"
#include "sharding/reshard/chunk_iterator.h"
#include "sharding/reshard/new_shard_tables.h"
#include "sharding/reshard/preflight.h"
#include "sharding/reshard/preview.h"

namespace shunt::sharding {
namespace {

using ChunkOperation = ReshardChunk::Operation;

// The number of rows that can plausibly be copied and verified within one lease.
constexpr uint64_t kSmallReshardMaxRows = 100'000;

// The metadata table is locked on every shard, so that two reshards exclude each other even if they
// move different tables.
ShardJobMonitor make_job_monitor(ShardConnections& connections, const MapDiff& map_diff,
                                 const std::vector<RowMove>& row_moves, const Accounts& accounts,
                                 const mysql::LoadMonitorOptions& options) {
  const auto shards = map_diff.get_all_shards();
  auto locked_tables = get_affected_shard_tables(row_moves);
  std::map<ShardId, Shard> monitored_shards;
  for (const auto& [shard, table] : locked_tables)
    monitored_shards.emplace(shard, shards.at(shard));
  for (ShardId shard : connections.get_shard_ids()) locked_tables.emplace(shard, kMetadataTable);
  return {connections, monitored_shards, locked_tables, accounts, options};
}

// All state needed to resume is stored on the shards, so each run plans from the beginning. A run
// skips the chunks that are already copied, and verifies all rows before the cutover.
class ReshardJob : public job::Job {
 public:
  ReshardJob(const ShardMap& requested_map, const Accounts& accounts, ReshardOptions options)
      : accounts_(accounts),
        options_(std::move(options)),
        job_key_(requested_map.get_metadata_location()),
        state_(ReshardState::read_from_shards(requested_map, accounts, options_.is_aborting)),
        map_diff_(state_.map_diff),
        connections_(map_diff_.get_all_shards(), accounts, requested_map.shard_wait_timeout,
                     get_reshard_session_settings()),
        row_moves_(find_row_moves(connections_, map_diff_)),
        row_counts_(row_moves_.size()),
        job_monitor_(make_job_monitor(connections_, map_diff_, row_moves_, accounts,
                                      options_.load_options)) {
    job_monitor_.require_replicas();
    if (!state_.is_in_progress()) run_preflight_checks();
    coordinator_.emplace(state_, connections_, row_moves_, accounts, options_.pause_timeout);
    count_rows();
  }

  job::JobDescriptor get_descriptor() const override {
    return {"shards apply", job_key_, "rows", true};
  }

  job::JobReport preview_plan() override {
    return describe_plan(state_, connections_, row_moves_, row_counts_, job_monitor_);
  }

  void open(job::JobContext& job_context) override {
    job_monitor_.lock_tables();
    if (!state_.active_metadata && !options_.is_aborting)
      find_or_install_map(map_diff_.old_map, accounts_, job_context.get_stop_token());
    state_.reload_metadata(accounts_);
  }

  job::UnitBatch plan_batch(const job::PlannerState&, job::JobContext& job_context) override {
    if (!chunk_iterator_) advance_phase(job_context);
    job::UnitBatch batch{.next_plan = chunk_iterator_ ? job::UnitBatch::NextPlan::kWhenQueueIsLow
                                                      : job::UnitBatch::NextPlan::kNever};
    if (!chunk_iterator_) return batch;
    if (auto unit = chunk_iterator_->get_next_unit(job_context.get_stop_token())) {
      planned_row_count_ += unit->size;
      batch.units.push_back(std::move(*unit));
    } else {
      chunk_iterator_.reset();
      batch.next_plan = job::UnitBatch::NextPlan::kAfterAllUnitsEnd;
    }
    batch.unplanned_size = expected_row_count_ - std::min(expected_row_count_, planned_row_count_);
    return batch;
  }

  std::vector<job::JobStep> get_steps() override {
    return {{"chunk", [this](job::WorkUnit& unit, job::JobContext& job_context) {
               job_context.throttle_work(unit.size);
               process_chunk(ReshardChunk::parse(unit.payload), unit.size,
                             job_context.get_stop_token());
             }}};
  }

  void renew_locks() override { job_monitor_.renew_locks(); }

  job::LoadStatus get_load_status() override {
    return job_monitor_.read_load_status(2 * active_chunk_count_);
  }

  std::vector<job::ShardSize> get_shard_sizes() override {
    std::vector<job::ShardSize> table_sizes;
    for (const auto& [table_shard, row_estimates] : table_sizes_) {
      table_sizes.push_back({table_shard.first, std::format("{}", table_shard.second),
                             state_.has_cut_over() ? row_estimates.second : row_estimates.first,
                             row_estimates.second});
    }
    return table_sizes;
  }

  void close(CloseReason end_reason, job::JobContext& job_context) override {
    if (end_reason == CloseReason::kAborted && phase_ != Phase::kEnded)
      state_.reload_metadata(accounts_);
    if (end_reason == CloseReason::kAborted && phase_ != Phase::kEnded && state_.is_in_progress()) {
      coordinator_->finalize_triggers(job_context, {});
      for (ChunkIterator purge_iterator = make_chunk_iterator(ChunkOperation::kPurge);
           const auto unit = purge_iterator.get_next_unit({});) {
        process_chunk(ReshardChunk::parse(unit->payload), 0, {});
      }
    }
    phase_ = Phase::kEnded;
    if (end_reason != CloseReason::kSuspended && state_.is_in_progress())
      coordinator_->end_reshard();
    job_monitor_.unlock_tables();
  }

  job::JobSummary get_summary() const override {
    auto to_seconds = [](Clock::duration duration) {
      return std::chrono::duration<double>(duration).count();
    };
    const uint64_t version = state_.active_metadata->version;
    std::string summary_text = std::format("version {} is live.", version);
    if (verified_row_count_ > 0)
      summary_text +=
          std::format(" {} moved and verified.", format_plural(verified_row_count_, "row"));
    if (purged_row_count_ > 0)
      summary_text += std::format(" {} cleaned up.", format_plural(purged_row_count_, "row"));
    if (coordinator_->get_longest_pause_duration() > Clock::duration()) {
      summary_text += std::format(" Clients were held for {:.0f} ms at most.",
                                  1000 * to_seconds(coordinator_->get_longest_pause_duration()));
    }
    return {
        {summary_text + "\n",
         to_display_json(
             {{"version", version},
              {"tables", map_diff_.old_map.get_changed_tables(map_diff_.new_map)},
              {"rows_moved", verified_row_count_.load()},
              {"rows_cleaned", purged_row_count_.load()},
              {"chunks_repaired", repaired_chunk_count_.load()},
              {"copy_seconds", to_seconds(copy_end_time_ - copy_start_time_)},
              {"verify_seconds", to_seconds(verify_end_time_ - copy_end_time_)},
              {"switch_seconds", to_seconds(coordinator_->get_cutover_pause_duration())},
              {"longest_hold_seconds", to_seconds(coordinator_->get_longest_pause_duration())}})}};
  }

 private:
  enum class Phase { kNew, kCopied, kVerified, kCutOver, kPurged, kEnded };

  uint64_t get_total_row_count() const {
    return std::ranges::fold_left(row_counts_, uint64_t{0}, std::plus());
  }
  bool is_postponed() const { return std::filesystem::exists(options_.postpone_file); }

  void run_preflight_checks() {
    AdminClient admin_client(map_diff_.get_all_shards(), accounts_);
    const Catalog new_catalog(std::make_shared<ShardMap>(map_diff_.new_map),
                              &admin_client.get_connection(map_diff_.old_map.get_metadata_shard()));
    check_reshard_preconditions(connections_, map_diff_, new_catalog, row_moves_);
    check_reclassified_tables(admin_client, map_diff_, new_catalog);
    check_unique_key_collisions(connections_, map_diff_, row_moves_);
  }

  void count_rows() {
    run_in_parallel(row_moves_.size(), [&](size_t i) {
      const RowMove& row_move = row_moves_[i];
      if (options_.is_aborting) return;
      row_counts_[i] = connections_.get_pool(row_move.source_shard)
                           .execute(std::format("SELECT COUNT(*) FROM {} WHERE {}",
                                                mysql::quote_identifier(row_move.table),
                                                map_diff_.build_row_filter(row_move)),
                                    {mysql::kFullTableTimeout})
                           .get_uint64();
    });
    const uint64_t pass_count = state_.has_cut_over() || state_.is_rolling_back ? 1 : 3;
    expected_row_count_ = pass_count * get_total_row_count();
    if (state_.is_in_progress()) return;
    for (size_t i = 0; i < row_moves_.size(); ++i) {
      const auto& [table, source_shard, target_shard] = row_moves_[i];
      get_row_estimates(table, target_shard).second += row_counts_[i];
      uint64_t& remaining_row_count = get_row_estimates(table, source_shard).second;
      if (!map_diff_.new_map.shared_tables.contains(table))
        remaining_row_count -= std::min(remaining_row_count, row_counts_[i]);
    }
  }

  // Returns the row counts of `table` on `shard` before and after the reshard. Both are initialized
  // to the server's estimate.
  std::pair<uint64_t, uint64_t>& get_row_estimates(const std::string& table, ShardId shard) {
    const auto [it, is_new] = table_sizes_.try_emplace({table, shard});
    if (!is_new) return it->second;
    const uint64_t row_count =
        connections_.get_pool(shard)
            .execute("SELECT TABLE_ROWS FROM information_schema.TABLES WHERE " +
                     mysql::build_table_filter(connections_.get_qualified_name(shard, table)))
            .get_uint64();
    return it->second = {row_count, row_count};
  }

  ChunkIterator make_chunk_iterator(ChunkOperation operation) {
    return {*coordinator_, connections_,           map_diff_, operation, state_.has_cut_over(),
            row_counts_,   options_.max_chunk_rows};
  }

  // Executes the steps between two passes over the rows, and starts the next pass if there is one.
  void advance_phase(job::JobContext& job_context) {
    if (phase_ == Phase::kPurged) return;
    state_.reload_metadata(accounts_);
    if (state_.has_cut_over() || state_.is_rolling_back) phase_ = Phase::kCutOver;
    if (phase_ == Phase::kNew) {
      coordinator_->begin_reshard(job_context,
                                  get_total_row_count() <= kSmallReshardMaxRows && !is_postponed());
      copy_start_time_ = Clock::now();
      chunk_iterator_.emplace(make_chunk_iterator(ChunkOperation::kCopy));
      phase_ = Phase::kCopied;
    } else if (phase_ == Phase::kCopied) {
      add_deferred_indexes(connections_, map_diff_, row_moves_, job_context.get_stop_token());
      copy_end_time_ = Clock::now();
      chunk_iterator_.emplace(make_chunk_iterator(ChunkOperation::kVerify));
      phase_ = Phase::kVerified;
    } else {
      if (phase_ == Phase::kVerified) run_cutover(job_context);
      if (state_.is_in_progress()) {
        coordinator_->finalize_triggers(job_context, job_context.get_stop_token());
        chunk_iterator_.emplace(make_chunk_iterator(ChunkOperation::kPurge));
      }
      phase_ = Phase::kPurged;
    }
  }

  void run_cutover(job::JobContext& job_context) {
    verify_end_time_ = Clock::now();
    if (is_postponed()) {
      job_context.log_message(
          std::format("ready to switch; remove the postpone file {} to start the cutover",
                      options_.postpone_file));
    }
    for (job_context.throttle_work(0); is_postponed(); job_context.throttle_work(0)) {
      coordinator_->apply_change_logs(job_context.get_stop_token());
      if (!sleep_for(kPollInterval, job_context.get_stop_token())) throw CancelledError();
    }
    AdminClient admin_client(map_diff_.get_all_shards(), accounts_);
    auto has_metadata = [&](ShardId shard) {
      return !read_revision(admin_client.get_connection(shard)).empty();
    };
    if (map_diff_.old_map.to_json() == map_diff_.new_map.to_json() &&
        std::ranges::all_of(admin_client.get_shard_ids(), has_metadata)) {
      return raise_lagging_auto_increments(
          admin_client, {std::make_shared<ShardMap>(map_diff_.new_map),
                         &admin_client.get_connection(map_diff_.new_map.get_metadata_shard())});
    }
    coordinator_->apply_change_logs(job_context.get_stop_token());
    coordinator_->run_cutover(job_context);
    state_.reload_metadata(accounts_);
  }

  void process_chunk(const ReshardChunk& chunk, uint64_t estimated_row_count,
                     const std::stop_token& stop_token) {
    ++active_chunk_count_;
    const std::shared_ptr<void> active_count_guard(nullptr,
                                                   [this](void*) { --active_chunk_count_; });
    const RowMove& row_move = row_moves_.at(chunk.move_index);
    TableReplicator& replicator = coordinator_->get_replicator(row_move);
    const mysql::QueryLimits limits{.stop_token = stop_token};
    if (chunk.operation == ChunkOperation::kPurge) {
      purged_row_count_ += replicator.purge_range(
          row_move.target_shard,
          state_.has_cut_over() ? row_move.source_shard : row_move.target_shard, chunk.range,
          limits);
      return;
    }
    coordinator_->check_schemas_unchanged(row_move.source_shard);
    if (chunk.operation == ChunkOperation::kVerify)
      coordinator_->check_schemas_unchanged(row_move.target_shard);
    coordinator_->retry_on_duplicate_key(
        [&] {
          if (chunk.operation == ChunkOperation::kCopy)
            return void(replicator.copy_range(row_move.target_shard, chunk.range,
                                              estimated_row_count, limits));
          const auto [row_count, was_repaired] =
              replicator.verify_range(row_move.target_shard, chunk.range, limits);
          verified_row_count_ += row_count;
          repaired_chunk_count_ += was_repaired ? 1 : 0;
        },
        stop_token);
  }

  const Accounts& accounts_;
  const ReshardOptions options_;
  const std::string job_key_;
  ReshardState state_;
  const MapDiff& map_diff_;
  ShardConnections connections_;
  const std::vector<RowMove> row_moves_;
  std::vector<uint64_t> row_counts_;  // Has one element for each of `row_moves_`.
  ShardJobMonitor job_monitor_;
  std::optional<ReshardCoordinator> coordinator_;
  std::map<std::pair<std::string, ShardId>, std::pair<uint64_t, uint64_t>> table_sizes_;

  Phase phase_ = Phase::kNew;  // The phase that is reached when the current pass ends.
  std::optional<ChunkIterator> chunk_iterator_;
  uint64_t expected_row_count_ = 0;
  uint64_t planned_row_count_ = 0;
  std::atomic<uint64_t> active_chunk_count_ = 0;
  std::atomic<uint64_t> verified_row_count_ = 0;
  std::atomic<uint64_t> repaired_chunk_count_ = 0;
  std::atomic<uint64_t> purged_row_count_ = 0;
  Clock::time_point copy_start_time_;
  Clock::time_point copy_end_time_;
  Clock::time_point verify_end_time_;
};

}  // namespace

std::unique_ptr<job::Job> make_reshard_job(const ShardMap& requested_map, const Accounts& accounts,
                                           ReshardOptions options) {
  return mysql::run_precondition_checks(
      [&] { return std::make_unique<ReshardJob>(requested_map, accounts, std::move(options)); });
}

}  // namespace shunt::sharding
