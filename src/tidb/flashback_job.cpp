#include "tidb/flashback_job.h"

#include <format>

#include "base/json.h"
#include "base/terminal.h"
#include "base/units.h"
#include "mysql/chunking/row_copier.h"
#include "tidb/shadow_table.h"
#include "tidb/snapshot_reader.h"

namespace shunt::tidb {
namespace {

using namespace mysql;

ChunkPlan plan_table_copy(ConnectionPool& reader_pool, const Table& table) {
  std::vector<ChunkKey> keys = ChunkKey::list_candidates(table);
  // Unique indexes are preferred over the row id, which would have to be written to the copy
  // explicitly.
  std::ranges::stable_partition(
      keys, [](const ChunkKey& key) { return key.is_unique && !key.index_name.empty(); });
  if (keys.empty())
    throw PreconditionError("table {} cannot be split into chunks without an index",
                            table.name.to_string());
  const IndexScanner scanner(reader_pool, table.name, keys.front());
  ChunkPlan chunk_plan{.key = keys.front(), .range = scanner.narrow_range({})};
  if (chunk_plan.range.empty()) {
    throw PreconditionError(
        "table {} had no rows at the --to timestamp; its history may start later",
        table.name.to_string());
  }
  chunk_plan.estimated_row_count = scanner.estimate_row_count(chunk_plan.range);
  return chunk_plan;
}

std::vector<std::string> build_writer_settings(const ServerInfo& server_info, bool writes_row_ids) {
  std::vector<std::string> settings = server_info.get_writer_settings();
  settings.append_range(RowWriter::get_session_settings());
  if (server_info.flavor == Flavor::kTiDb)
    settings.emplace_back("allow_auto_random_explicit_insert = 1");
  if (writes_row_ids) settings.emplace_back("tidb_opt_write_row_id = 1");
  return settings;
}

// The state that is required only while rows remain to be copied. A job whose copy is complete does
// not create it, so it can swap the tables even after the snapshot has expired.
struct CopyState {
  CopyState(const ServerInfo& server_info, SnapshotReader& snapshot_reader,
            const TableName& source_name, const TableName& destination_name,
            const std::optional<Checkpoint>& checkpoint)
      : source_table(snapshot_reader.read_table_schema(source_name)),
        create_table_sql(read_create_table_sql(*snapshot_reader.get_pool().acquire_connection(),
                                               source_table.name)),
        chunker(snapshot_reader.get_pool(), source_table.name,
                checkpoint ? ChunkPlan::parse(checkpoint->settings, source_table)
                           : plan_table_copy(snapshot_reader.get_pool(), source_table)),
        copier(source_table, chunker.get_chunk_plan().key, destination_name),
        writer_pool(
            server_info.endpoint,
            build_writer_settings(server_info, chunker.get_chunk_plan().key.index_name.empty())) {
    if (!source_table.supports_transactions())
      throw PreconditionError("source table {} must be an InnoDB table", source_name.to_string());
    schema_guard.watch_table(snapshot_reader.get_pool(), source_table.name);
  }

  const Table source_table;
  const std::string create_table_sql;
  const Chunker chunker;
  const RowCopier copier;
  ConnectionPool writer_pool;
  SchemaGuard schema_guard;
};

class FlashbackJob final : public job::Job {
 public:
  FlashbackJob(const Endpoint& endpoint, FlashbackOptions options)
      : options_(std::move(options)),
        pool_(endpoint),
        server_info_(ServerInfo::query_server(pool_)),
        utc_time_(resolve_past_timestamp(pool_, options_.timestamp)),
        ddl_pool_(endpoint, build_writer_settings(server_info_, false)),
        shadow_table_(ddl_pool_, server_info_.flavor, options_.table, utc_time_,
                      options_.destination_table),
        fingerprint_(compute_fingerprint(pool_, "flashback " + options_.table.to_sql() +
                                                    utc_time_.to_string() +
                                                    shadow_table_.get_name().to_sql())),
        progress_table_(ddl_pool_, shadow_table_.get_name().database, fingerprint_),
        snapshot_reader_(server_info_, pool_, utc_time_,
                         std::make_unique<ProgressTable>(
                             ddl_pool_, shadow_table_.get_name().database, fingerprint_ + " gc")),
        executor_(server_info_, pool_, options_.table, options_.chunk_options) {}

  job::JobDescriptor get_descriptor() const override {
    return ChunkExecutor::make_job_descriptor(
        "tidb flashback",
        std::format("{} to {} UTC as {} at {}", options_.table.to_string(), utc_time_.to_string(),
                    shadow_table_.get_name().to_string(), server_info_.endpoint.url.get_address()));
  }

  job::JobReport preview_plan() override {
    return run_precondition_checks([&] {
      prepare_copy();
      std::vector<std::vector<std::string>> summary_rows = {
          {"table", options_.table.to_string()},
          {"time", utc_time_.to_string() + " UTC"},
          {"copy",
           shadow_table_.get_name().to_string() +
               (copy_state_ ? ", without foreign keys or triggers" : " is complete and verified")}};
      if (copy_state_) {
        summary_rows.push_back({"history", snapshot_reader_.describe_snapshot()});
        summary_rows.append_range(executor_.describe_plan(copy_state_->chunker.get_chunk_plan()));
        summary_rows.push_back({"progress", "in " + progress_table_.get_table_name().to_string() +
                                                ", which replicas will see"});
      }
      summary_rows.push_back({"swap", shadow_table_.is_swapped() ? "done"
                                      : options_.should_swap
                                          ? "yes; the original, with all later changes, stays as " +
                                                shadow_table_.get_backup_name().to_string()
                                          : "no; add --swap to enable it"});
      nlohmann::json plan_json;
      for (const auto& summary_row : summary_rows) plan_json[summary_row[0]] = summary_row[1];
      return job::JobReport{format_table(summary_rows, "ll"), to_display_json(plan_json)};
    });
  }

  void open(job::JobContext& /*control*/) override { executor_.acquire_lock(); }

  job::UnitBatch plan_batch(const job::PlannerState& /*position*/,
                            job::JobContext& context) override {
    if (!executor_.is_initialized()) run_precondition_checks([&] { start_copy(); });
    if (copy_state_) {
      job::UnitBatch batch = executor_.plan_units(context);
      if (batch.next_plan != job::UnitBatch::NextPlan::kNever) return batch;
    }
    copied_row_count_ =
        progress_table_.read_checkpoint().value().get_total_progress().changed_row_count;
    if (!shadow_table_.is_swapped()) verify_row_counts(context);
    progress_table_.finish_job(Checkpoint::State::kDone);
    if (options_.should_swap) shadow_table_.swap_with_original();
    is_swapped_ = shadow_table_.is_swapped();
    return {};
  }

  std::vector<job::JobStep> get_steps() override { return {executor_.make_step()}; }

  void renew_locks() override {
    snapshot_reader_.renew_gc_block();
    executor_.renew_lock();
  }

  job::LoadStatus get_load_status() override { return executor_.read_load_status(); }

  void close(CloseReason close_reason, job::JobContext& /*control*/) override {
    snapshot_reader_.release_gc_block();
    if (close_reason == CloseReason::kDone)
      options_.chunk_options.log("Job Finished: " + get_summary().report.text);
    if (close_reason == CloseReason::kAborted) {
      if (auto checkpoint = progress_table_.read_checkpoint();
          checkpoint && checkpoint->state == Checkpoint::State::kRunning) {
        shadow_table_.drop();
        progress_table_.delete_checkpoint();
      }
    }
    executor_.release_lock();
  }

  job::JobSummary get_summary() const override {
    const TableName& restored_table = is_swapped_ ? options_.table : shadow_table_.get_name();
    return {
        {std::format("{} contains the {} as of {} UTC, verified. {}\n", restored_table.to_string(),
                     format_plural(copied_row_count_, "row"), utc_time_.to_string(),
                     is_swapped_
                         ? "The original is " + shadow_table_.get_backup_name().to_string() + "."
                         : "Add --swap to replace the original with it."),
         to_display_json(
             {{"rows", copied_row_count_},
              {"table", restored_table.to_string()},
              {"original",
               (is_swapped_ ? shadow_table_.get_backup_name() : options_.table).to_string()}})}};
  }

 private:
  // Checks the preconditions and initializes `copy_state_`, without modifying the server. Throws
  // PreconditionError.
  void prepare_copy() {
    if (const auto access = progress_table_.check_privileges(); !access) {
      throw PreconditionError("flashback cannot store its checkpoint in {}. {}",
                              progress_table_.get_table_name().to_string(), access.error());
    }
    const auto checkpoint = progress_table_.read_checkpoint();
    const bool is_done = checkpoint && checkpoint->state == Checkpoint::State::kDone;
    if (is_done && shadow_table_.is_swapped()) return;
    if (!checkpoint && shadow_table_.table_exists())
      throw PreconditionError(
          "destination table {} already exists; specify a new table with --into",
          shadow_table_.get_name().to_string());
    if (checkpoint && checkpoint->get_total_progress().chunk_count > 0 &&
        !shadow_table_.table_exists()) {
      throw PreconditionError(
          "this job's destination table {} was dropped or renamed; to restart the copy, specify a "
          "new table with --into",
          shadow_table_.get_name().to_string());
    }
    if (!is_done)
      copy_state_.emplace(server_info_, snapshot_reader_, options_.table, shadow_table_.get_name(),
                          checkpoint);
    if (!options_.should_swap) return;
    shadow_table_.check_swappable(
        read_create_table_sql(*ddl_pool_.acquire_connection(), options_.table));
    if (copy_state_) shadow_table_.check_swappable(copy_state_->create_table_sql);
  }

  // Writes the checkpoint before creating the shadow table, so a table that exists without a
  // checkpoint was not created by this job.
  void start_copy() {
    prepare_copy();
    if (!copy_state_) return;
    snapshot_reader_.block_gc();
    const ChunkPlan& chunk_plan = copy_state_->chunker.get_chunk_plan();
    progress_table_.create_checkpoint(
        {.settings = chunk_plan.to_json(),
         .unplanned_segment = {0, chunk_plan.range, chunk_plan.estimated_row_count}},
        {});
    shadow_table_.create(copy_state_->create_table_sql);
    executor_.initialize(
        progress_table_,
        {&copy_state_->chunker, &copy_state_->writer_pool,
         [this](Connection& writer, const KeyRange& range, const QueryLimits& limits) {
           auto reader = snapshot_reader_.get_pool().acquire_connection();
           const uint64_t row_count = copy_state_->copier.copy_rows(*reader, writer, range, limits);
           copy_state_->schema_guard.check_unchanged(*reader);
           return row_count;
         }});
  }

  // Compares the row counts of both tables with `copied_row_count_`. Each chunk's checksum was
  // verified before its commit, so this only has to detect rows outside all chunks.
  void verify_row_counts(job::JobContext& context) {
    auto check_row_count = [&](ConnectionPool& pool, const TableName& table) {
      const uint64_t row_count = pool.execute("SELECT COUNT(*) FROM " + table.to_sql(),
                                              {kFullTableTimeout, context.get_stop_token()})
                                     .get_uint64();
      if (row_count == copied_row_count_) return;
      throw NonRetryableError(
          "row count mismatch: table {} has {}, but {} were copied; the source or the destination "
          "table was modified during the copy",
          table.to_string(), format_plural(row_count, "row"), format_count(copied_row_count_));
    };
    check_row_count(pool_, shadow_table_.get_name());
    if (copy_state_) check_row_count(snapshot_reader_.get_pool(), options_.table);
  }

  const FlashbackOptions options_;
  ConnectionPool pool_;
  const ServerInfo server_info_;
  const DateTime utc_time_;
  // Uses the same time zone and sql_mode as the snapshot sessions, so that it parses their SHOW
  // CREATE TABLE output correctly.
  ConnectionPool ddl_pool_;
  ShadowTable shadow_table_;
  const std::string fingerprint_;
  ProgressTable progress_table_;
  SnapshotReader snapshot_reader_;
  ChunkExecutor executor_;
  std::optional<CopyState> copy_state_;
  uint64_t copied_row_count_ = 0;
  bool is_swapped_ = false;
};

}  // namespace

std::unique_ptr<job::Job> make_flashback_job(const Endpoint& endpoint, FlashbackOptions options) {
  if (options.table.database.empty()) options.table.database = endpoint.database;
  if (options.table.database.empty())
    throw PreconditionError(
        "no database specified for table {}; use DATABASE.TABLE, or add the database to the URL",
        options.table.table);
  return run_precondition_checks(
      [&] { return std::make_unique<FlashbackJob>(endpoint, std::move(options)); });
}

}  // namespace shunt::tidb
