#include "sharding/backup/restore_job.h"

#include <filesystem>
#include <format>

#include "base/json.h"
#include "base/parallel.h"
#include "base/strings.h"
#include "base/units.h"
#include "sharding/backup/restore_coordinator.h"
#include "sharding/backup/restore_loader.h"
#include "sharding/backup/restore_partitioner.h"
#include "sharding/backup/restore_preflight.h"
#include "sharding/metadata/shard_job_monitor.h"

namespace shunt::sharding::backup {
namespace {

using job::UnitBatch;
using nlohmann::json;

constexpr size_t kMaxBlocksPerBatch = 256;

// A work unit is one block of the dump file while loading, and one table on one shard while
// verifying. Progress is stored only on the shards. The journal stores just the final summary,
// before the shards' restore state is dropped.
class RestoreJob final : public job::Job {
 public:
  RestoreJob(const ShardMap& file_map, const Accounts& accounts, RestoreOptions options)
      : file_map_(file_map),
        options_(std::move(options)),
        context_(file_map, accounts),
        shards_(context_.get_map().get_shard_ids()),
        job_key_(std::format("{} into {}",
                             std::filesystem::absolute(options_.path).lexically_normal().string(),
                             file_map.get_metadata_location())),
        job_monitor_(context_.get_connections(), context_.get_map().shards,
                     {{shards_.front(), std::string(kRestoreStateTable)}}, accounts,
                     options_.load_options) {}

  job::JobDescriptor get_descriptor() const override {
    return {.kind = "shards restore",
            .job_key = job_key_,
            .size_unit = "rows",
            .replans_on_resume = true,
            .default_worker_count = std::clamp(static_cast<int>(shards_.size()) + 1, 2, 8)};
  }

  job::JobReport preview_plan() override {
    return mysql::run_precondition_checks([&] {
      job_monitor_.require_replicas();
      preflight_.emplace(context_, file_map_, options_, job_key_);
      job::JobReport report = preflight_->describe_plan(preflight_->run_checks({}));
      report.text += job_monitor_.describe_throttling();
      return report;
    });
  }

  void open(job::JobContext& /*control*/) override { job_monitor_.lock_tables(); }

  UnitBatch plan_batch(const job::PlannerState& planner_state,
                       job::JobContext& job_context) override {
    if (phase_ == Phase::kStart)
      mysql::run_precondition_checks([&] { start_restore(planner_state.cursor, job_context); });
    if (phase_ == Phase::kLoad) return plan_load_batch();
    if (phase_ == Phase::kVerify) return plan_verification_batch();
    if (phase_ == Phase::kSwap) swap_tables(job_context);
    return {.cursor = to_display_json(summary_)};
  }

  std::vector<job::JobStep> get_steps() override {
    return {{"restore", [this](job::WorkUnit& unit, job::JobContext& job_context) {
               job_context.throttle_work(unit.size);
               const json unit_spec = json::parse(unit.payload);
               if (unit_spec.is_number())
                 return load_block(unit_spec, job_context.get_stop_token());
               verify_table(unit_spec.at(0), unit_spec.at(1), {unit_spec.at(2), unit_spec.at(3)},
                            job_context.get_stop_token());
             }}};
  }

  void renew_locks() override { job_monitor_.renew_locks(); }

  job::LoadStatus get_load_status() override {
    return job_monitor_.read_load_status(get_descriptor().default_worker_count);
  }

  void close(CloseReason end_reason, job::JobContext& job_context) override {
    if (end_reason != CloseReason::kSuspended) {
      RestoreCoordinator coordinator(context_);
      if (!coordinator.get_metadata_shard_restorer().has_plan() ||
          coordinator.get_metadata_shard_restorer().get_plan().job_key == job_key_) {
        if (end_reason == CloseReason::kAborted) roll_back_or_finish(coordinator, job_context);
        coordinator.drop_restore_state();
      }
    }
    job_monitor_.unlock_tables();
  }

  job::JobSummary get_summary() const override {
    return {{std::format("{} of {} are restored and verified, as they were at {} UTC.\n",
                         format_plural(summary_.at("rows"), "row"),
                         format_plural(summary_.at("tables"), "table"),
                         summary_.at("taken").get<std::string>()),
             to_display_json({{"rows", summary_.at("rows")}, {"taken", summary_.at("taken")}})},
            summary_.at("shortfall")};
  }

 private:
  enum class Phase { kStart, kLoad, kVerify, kSwap, kDone };

  void start_restore(const std::string& cursor, job::JobContext& job_context) {
    RestoreCoordinator coordinator(context_);
    coordinator.roll_back_uncommitted_swap();
    preflight_.emplace(context_, file_map_, options_, job_key_);
    if (!cursor.empty() && json::parse(cursor).at("identity") == preflight_->get_fingerprint()) {
      summary_ = json::parse(cursor);
      phase_ = Phase::kDone;
      return;
    }
    const bool is_resumed = coordinator.get_metadata_shard_restorer().has_plan();
    coordinator.for_each_shard([&](ShardId, ShardRestorer& restorer) {
      if (!restorer.has_plan() || restorer.get_plan().fingerprint == preflight_->get_fingerprint())
        return;
      throw PreconditionError(
          "the restore of {} is unfinished and uses a different dump, shard map or filter. Finish "
          "it, or "
          "abort it with `shunt jobs abort`",
          restorer.get_plan().job_key);
    });
    if (coordinator.get_metadata_shard_restorer().is_committed()) {
      phase_ = Phase::kSwap;
      return;
    }
    // Replicas are checked only here, so that an unavailable one cannot block the recovery above,
    // during which clients may have no tables.
    job_monitor_.require_replicas();
    preflight_->run_checks(job_context.get_stop_token());
    try {
      mysql::run_precondition_checks(
          [&] { coordinator.begin_restore(preflight_->get_plan().shard_plans); });
    } catch (const PreconditionError&) {
      if (!is_resumed) coordinator.drop_restore_state();
      throw;
    }
    for (ShardId shard : shards_) shard_plans_[shard] = coordinator.get_restorer(shard).get_plan();
    unplanned_row_count_ = preflight_->get_plan().get_row_count();
    phase_ = Phase::kLoad;
  }

  UnitBatch plan_load_batch() {
    const RestorePlan& plan = preflight_->get_plan();
    std::vector<DumpBlock> blocks;
    auto block = preflight_->get_dump_reader().find_block(next_offset_);
    for (; block && blocks.size() < kMaxBlocksPerBatch;
         block = preflight_->get_dump_reader().find_block(block->end_offset)) {
      const auto routing = plan.routings.find(block->table_index);
      if (routing != plan.routings.end() &&
          routing->second.target_by_source.contains(block->shard)) {
        blocks.push_back(*block);
      }
    }
    std::map<uint64_t, uint64_t> loaded_row_counts;
    for (ShardId shard : blocks.empty() ? std::vector<ShardId>() : shards_) {
      for (auto [offset, row_count] : read_loaded_row_counts(
               context_.get_pool(shard), blocks.front().offset, blocks.back().offset)) {
        loaded_row_counts[offset] += row_count;
      }
    }
    UnitBatch batch{.next_plan = block ? UnitBatch::NextPlan::kWhenQueueIsLow
                                       : UnitBatch::NextPlan::kAfterAllUnitsEnd};
    for (const DumpBlock& batch_block : blocks) {
      unplanned_row_count_ -= batch_block.row_count;
      if (loaded_row_counts[batch_block.offset] ==
          batch_block.row_count * plan.routings.at(batch_block.table_index).get_copy_count())
        continue;
      batch.units.push_back(
          {std::format("{} from shard {}, at byte {}",
                       preflight_->get_manifest().tables[batch_block.table_index].name,
                       batch_block.shard, batch_block.offset),
           std::to_string(batch_block.offset), batch_block.row_count});
    }
    batch.unplanned_size = unplanned_row_count_;
    if (block) next_offset_ = block->offset;
    if (!block) phase_ = Phase::kVerify;
    return batch;
  }

  void load_block(uint64_t offset, const std::stop_token& stop_token) {
    const DumpBlock block = preflight_->get_dump_reader().find_block(offset).value();
    const DumpedTable& table = preflight_->get_manifest().tables[block.table_index];
    const TableRouting& routing = preflight_->get_plan().routings.at(block.table_index);
    const RowBuffer rows = preflight_->get_dump_reader().read_rows(block);
    for (const auto& [shard, row_offsets] :
         partition_rows(block, rows, table, routing, context_.get_map(),
                        context_.get_pool(routing.target_shards.front()))) {
      try {
        load_block_rows(context_.get_pool(shard), block, rows, row_offsets, table.columns,
                        stop_token);
      } catch (const mysql::QueryError& error) {
        throw NonRetryableError(
            "shard {} rejected a row of table {}: {}. The existing tables are unchanged", shard,
            table.name, error.what());
      }
    }
  }

  // Checks that the checksums of the rows sent to the shards sum to the dump's checksums. Returns
  // one unit for each table on each shard, which verifies that the table has exactly the rows sent.
  UnitBatch plan_verification_batch() {
    UnitBatch batch{.next_plan = UnitBatch::NextPlan::kAfterAllUnitsEnd};
    std::map<size_t, Checksum> total_checksums;
    for (ShardId shard : shards_) {
      auto sent_checksums = read_loaded_checksums(context_.get_pool(shard));
      for (const StagedTable& table : shard_plans_.at(shard).tables) {
        const Checksum& checksum = sent_checksums[table.table_index];
        total_checksums[table.table_index] += checksum;
        batch.units.push_back(
            {std::format("indexes and checksum of {} on shard {}", table.name, shard),
             json{shard, table.name, checksum.row_count, checksum.hash_sum}.dump()});
      }
    }
    for (const auto& [table_index, routing] : preflight_->get_plan().routings) {
      const size_t copy_count = routing.get_copy_count();
      if (total_checksums[table_index] == Checksum{routing.checksum.row_count * copy_count,
                                                   routing.checksum.hash_sum * copy_count}) {
        continue;
      }
      throw NonRetryableError(
          "the shards have lost loaded rows of table {}, possibly in a failover; rerun the command",
          preflight_->get_manifest().tables[table_index].name);
    }
    phase_ = Phase::kSwap;
    return batch;
  }

  void verify_table(ShardId shard, const std::string& table_name, const Checksum& sent_checksum,
                    const std::stop_token& stop_token) {
    const StagedTable& table = *shard_plans_.at(shard).find_table(table_name);
    build_indexes_and_verify(context_.get_pool(shard), table,
                             preflight_->get_manifest().tables[table.table_index].columns,
                             sent_checksum, stop_token);
  }

  void swap_tables(job::JobContext& job_context) {
    for_each_in_parallel(shard_plans_, [&](const auto& entry) {
      if (!has_checked_orphans_)
        check_orphan_rows(context_.get_pool(entry.first), entry.second,
                          job_context.get_stop_token());
    });
    has_checked_orphans_ = true;
    RestoreCoordinator coordinator(context_);
    const bool is_committed = coordinator.get_metadata_shard_restorer().is_committed();
    coordinator.roll_back_uncommitted_swap();
    coordinator.for_each_shard([&](ShardId shard, ShardRestorer& restorer) {
      if (is_committed) return;
      if (restorer.get_plan().fingerprint != preflight_->get_fingerprint()) {
        throw NonRetryableError(
            "shard {} has lost the staging tables of this restore; rerun the command", shard);
      }
      preflight_->check_overwrites(restorer.get_connection(), restorer.get_plan());
    });
    const std::set<std::string> creation_errors =
        coordinator.swap_tables(options_.allows_replace, job_context.get_stop_token());
    std::set<std::string> tables;
    for (const auto& entry : preflight_->get_plan().routings) {
      tables.insert(preflight_->get_manifest().tables[entry.first].name);
    }
    summary_ = {{"identity", preflight_->get_fingerprint()},
                {"rows", preflight_->get_plan().get_row_count()},
                {"tables", tables.size()},
                {"taken", preflight_->get_manifest().snapshot_time},
                {"shortfall", join_strings(creation_errors, "\n")}};
    phase_ = Phase::kDone;
  }

  static void roll_back_or_finish(RestoreCoordinator& coordinator, job::JobContext& job_context) {
    if (!coordinator.get_metadata_shard_restorer().is_committed())
      return coordinator.roll_back_uncommitted_swap();
    job_context.log_message(
        "the restore is already committed, so it is being completed instead of aborted");
    for (const std::string& error_message : coordinator.swap_tables(true, {}))
      job_context.log_message(error_message);
  }

  const ShardMap file_map_;
  const RestoreOptions options_;
  BackupContext context_;
  const std::vector<ShardId> shards_;
  const std::string job_key_;
  ShardJobMonitor job_monitor_;
  std::optional<RestorePreflight> preflight_;
  std::map<ShardId, ShardRestorePlan> shard_plans_;  // The plans as they are stored on the shards.
  Phase phase_ = Phase::kStart;
  uint64_t next_offset_ = 0;
  uint64_t unplanned_row_count_ = 0;
  bool has_checked_orphans_ = false;
  json summary_;
};

}  // namespace

std::unique_ptr<job::Job> make_restore_job(const ShardMap& file_map, const Accounts& accounts,
                                           RestoreOptions options) {
  return mysql::run_precondition_checks(
      [&] { return std::make_unique<RestoreJob>(file_map, accounts, std::move(options)); });
}

}  // namespace shunt::sharding::backup
