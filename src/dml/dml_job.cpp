#include "dml/dml_job.h"

#include <format>

#include "base/json.h"
#include "base/strings.h"
#include "base/units.h"
#include "dml/chunk_planner.h"
#include "dml/preview.h"
#include "dml/safety_checks.h"
#include "mysql/chunking/progress_table.h"
#include "mysql/sql/parser.h"

namespace shunt::dml {
namespace {

using namespace mysql;

constexpr const char* kAlreadyDoneMessage =
    "nothing to do. This statement has already completed; to rerun it, add --again NAME.\n";

StatementInfo parse_and_check_statement(ConnectionPool& pool, const ServerInfo& server_info,
                                        const DmlOptions& options) {
  Statement statement =
      parse_bulk_statement(options.statement, SqlMode::parse(server_info.sql_mode));
  check_statement_syntax(statement);
  StatementInfo statement_info =
      inspect_statement(pool, server_info, std::move(statement), options);
  check_side_effects(statement_info);
  return statement_info;
}

std::string format_bounds(const DmlOptions& options) {
  auto format_time = [](const std::optional<DateTime>& timestamp) {
    if (!timestamp) return std::string();
    return timestamp->utc_offset ? DateTime{timestamp->to_unix_time()}.to_string() + " UTC"
                                 : timestamp->to_string();
  };
  if (!options.has_id_bounds() && !options.has_time_bounds()) return "the whole table";
  return std::format(
      "{} [{}{}, {}{}]", options.has_id_bounds() ? "id" : to_lowercase(options.time_column),
      options.from_id, format_time(options.from_time), options.to_id, format_time(options.to_time));
}

class DmlJob final : public job::Job {
 public:
  DmlJob(const Endpoint& endpoint, DmlOptions options)
      : options_(std::move(options)),
        pool_(endpoint),
        server_info_(ServerInfo::query_server(pool_)),
        statement_info_(parse_and_check_statement(pool_, server_info_, options_)),
        archive_table_(options_.archive_table
                           ? std::optional(ArchiveTable(pool_, server_info_, statement_info_,
                                                        *options_.archive_table))
                           : std::nullopt),
        fingerprint_(compute_job_fingerprint()),
        writer_pool_(endpoint, server_info_.get_writer_settings()),
        progress_table_(writer_pool_, statement_info_.target_table.name.database, fingerprint_),
        executor_(server_info_, pool_, statement_info_.target_table.name, options_.chunk_options) {
    // A multi-table DELETE requires a default database, even if its target is an alias.
    if (endpoint.database.empty())
      server_info_.endpoint.database = statement_info_.chunked_table.name.database;
    select_checkpoint_store();
    checkpoint_ = get_checkpoint_store().read_checkpoint();
    applier_.emplace(
        server_info_, statement_info_, archive_table_,
        checkpoint_ ? PinnedSettings::parse(checkpoint_->settings) : create_pinned_settings());
  }

  job::JobDescriptor get_descriptor() const override {
    return ChunkExecutor::make_job_descriptor(
        "dml", std::format("{} at {}, statement {}", statement_info_.target_table.name.to_string(),
                           server_info_.endpoint.url.get_address(), fingerprint_.substr(0, 12)));
  }

  job::JobReport preview_plan() override {
    check_checkpoint();
    if (is_already_done()) return {kAlreadyDoneMessage, R"({"state":"done","already_done":true})"};
    const ChunkPlan& chunk_plan = applier_->get_chunker().get_chunk_plan();
    auto summary_rows = executor_.describe_plan(chunk_plan);
    if (const auto reason = find_ordering_reason(statement_info_)) {
      summary_rows.push_back({"order", "one chunk at a time, in key order, since " + *reason});
    }
    if (!applier_->get_settings().savepoint.empty()) {
      summary_rows.push_back({"savepoint", "starts at tidb-toolkit's savepoint, " +
                                               applier_->get_settings().savepoint});
    }
    summary_rows.push_back(
        {"progress",
         journal_checkpoint_store_
             ? "in the journal only, so a chunk may run twice: " + progress_table_access_.error()
             : std::format("in {}, which {}replicas will see",
                           progress_table_.get_table_name().to_string(),
                           progress_table_.is_created() ? "" : "shunt creates and ")});
    if (checkpoint_) {
      summary_rows.push_back(
          {"resumes",
           std::format("after {}, with {} changed so far",
                       chunk_plan.key.format_bound(checkpoint_->get_low_watermark()),
                       format_plural(checkpoint_->get_total_progress().changed_row_count, "row"))});
    }
    return run_precondition_checks(
        [&] { return describe_plan(statement_info_, *applier_, get_first_chunk(), summary_rows); });
  }

  void open(job::JobContext& /*control*/) override { executor_.acquire_lock(); }

  job::UnitBatch plan_batch(const job::PlannerState& planner_state,
                            job::JobContext& context) override {
    if (!executor_.is_initialized()) start_executor(planner_state.cursor, context);
    return executor_.plan_units(context);
  }

  std::vector<job::JobStep> get_steps() override { return {executor_.make_step()}; }

  void renew_locks() override { executor_.renew_lock(); }

  job::LoadStatus get_load_status() override { return executor_.read_load_status(); }

  void close(CloseReason close_reason, job::JobContext& context) override {
    if (std::string warning = applier_->get_first_warning(); !warning.empty())
      context.log_message("server warning: " + warning);
    if (close_reason != CloseReason::kSuspended)
      get_checkpoint_store().finish_job(close_reason == CloseReason::kDone
                                            ? Checkpoint::State::kDone
                                            : Checkpoint::State::kAborted);
    if (close_reason == CloseReason::kDone) {
      totals_ = get_checkpoint_store().read_checkpoint().value().get_total_progress();
      options_.chunk_options.log("Job Finished: " + get_summary().report.text);
    }
    executor_.release_lock();
  }

  job::JobSummary get_summary() const override {
    const std::string text =
        std::format("{} {}, in {}.\n", format_plural(totals_.changed_row_count, "row"),
                    archive_table_ ? "moved to " + archive_table_->get_name().to_string()
                    : statement_info_.has_verb(Statement::Verb::kDelete) ? "deleted"
                                                                         : "changed",
                    format_plural(totals_.chunk_count, "chunk"));
    return {{is_already_done() ? kAlreadyDoneMessage : text,
             to_display_json({{"rows", is_already_done() ? 0 : totals_.changed_row_count},
                              {"chunks", is_already_done() ? 0 : totals_.chunk_count},
                              {"already_done", is_already_done()}})}};
  }

 private:
  // Returns the hash that identifies this job. It excludes the job limits and the chunking method,
  // so changing them resumes the same job. It also excludes the bounds of a non-idempotent
  // statement, which check_checkpoint() validates instead.
  std::string compute_job_fingerprint() {
    const std::string& database = statement_info_.target_table.name.database;
    return compute_fingerprint(
        pool_,
        join_strings(
            std::vector{normalize_statement(statement_info_.statement,
                                            SqlMode::parse(server_info_.sql_mode), database),
                        statement_info_.chunked_table.name.to_sql(),
                        statement_info_.target_table.name.to_sql(),
                        join_strings(statement_info_.other_read_tables, ",", &TableName::to_sql),
                        archive_table_ ? archive_table_->get_name().to_sql() : "",
                        find_non_idempotence_reason(statement_info_) ? "" : format_bounds(options_),
                        options_.rerun_name},
            "\n"));
  }

  void select_checkpoint_store() {
    progress_table_access_ = progress_table_.check_privileges();
    if (progress_table_access_) return;
    if (const auto reason = find_non_idempotence_reason(statement_info_)) {
      throw PreconditionError(
          "the statement is not idempotent, because {}. It requires the CREATE, SELECT, INSERT, "
          "UPDATE and DELETE privileges on {}, where each checkpoint commits with its chunk. {}",
          *reason, progress_table_.get_table_name().to_string(), progress_table_access_.error());
    }
    journal_checkpoint_store_ = make_journal_checkpoint_store();
    if (options_.is_done_in_journal(get_descriptor().job_key)) {
      journal_checkpoint_store_->create_checkpoint({Checkpoint::State::kDone,
                                                    create_pinned_settings().to_json_string(),
                                                    {.remaining_range = {{}, {}}}},
                                                   {});
    }
  }

  CheckpointStore& get_checkpoint_store() {
    return journal_checkpoint_store_ ? *journal_checkpoint_store_ : progress_table_;
  }

  PinnedSettings create_pinned_settings() {
    if (const auto reason = find_non_idempotence_reason(statement_info_);
        reason && !options_.savepoint.empty()) {
      throw PreconditionError(
          "tidb-toolkit may have processed rows beyond its savepoint {}, and the statement is not "
          "idempotent, because {}. Pass the first unprocessed id with --from-id",
          options_.savepoint, *reason);
    }
    PinnedSettings settings{statement_info_.statement.text, format_bounds(options_),
                            options_.savepoint, server_info_.time_zone};
    if (auto clock_call_sql = get_clock_calls(statement_info_.statement); !clock_call_sql.empty()) {
      const QueryResult clock_result =
          pool_.execute("SELECT " + join_strings(clock_call_sql, ", "));
      for (size_t i = 0; i < clock_call_sql.size(); ++i)
        settings.clock_values.push_back(clock_result.get_string(0, i));
    }
    settings.chunk_plan_json =
        plan_chunks(pool_, statement_info_, Rewriter(statement_info_, settings.clock_values),
                    options_)
            .to_json();
    return settings;
  }

  void check_checkpoint() const {
    if (!checkpoint_) return;
    if (checkpoint_->state == Checkpoint::State::kAborted) {
      throw PreconditionError(
          "this statement was aborted after changing {}. To rerun it on all rows, including those, "
          "add --again NAME",
          format_plural(checkpoint_->get_total_progress().changed_row_count, "row"));
    }
    if (applier_->get_settings().bounds != format_bounds(options_)) {
      throw PreconditionError(
          "this statement already has a job for {} and is not idempotent. Specify those bounds to "
          "resume that job, or --again NAME to start a new job",
          applier_->get_settings().bounds);
    }
  }

  bool is_already_done() const {
    return checkpoint_ && checkpoint_->state == Checkpoint::State::kDone;
  }

  KeyRange get_first_chunk() const {
    const Chunker& chunker = applier_->get_chunker();
    return executor_.get_first_chunk_range(
        chunker, checkpoint_ ? checkpoint_->get_total_progress().remaining_range
                             : chunker.get_chunk_plan().range);
  }

  // Creates or loads the checkpoint and starts `executor_`. The stored checkpoint is authoritative
  // and is read again here, because another process may have written it since the constructor ran.
  void start_executor(const std::string& cursor, job::JobContext& context) {
    check_checkpoint();
    if (!cursor.empty() && !get_checkpoint_store().read_checkpoint() &&
        find_non_idempotence_reason(statement_info_)) {
      throw PreconditionError(
          "the journal shows that this job has started, but its checkpoint in {} is missing, so "
          "the processed rows are unknown. To rerun the statement on all rows, add --again NAME",
          progress_table_.get_table_name().to_string());
    }
    run_precondition_checks([&] {
      if (!is_already_done()) applier_->explain_chunk(get_first_chunk());
      const ChunkPlan& chunk_plan = applier_->get_chunker().get_chunk_plan();
      get_checkpoint_store().create_checkpoint(
          {.settings = applier_->get_settings().to_json_string(),
           .unplanned_segment = {0, chunk_plan.range, chunk_plan.estimated_row_count}},
          cursor);
    });
    checkpoint_ = get_checkpoint_store().read_checkpoint();
    if (!checkpoint_)
      throw RetryableError(
          "the job's checkpoint is missing from {} immediately after it was written",
          progress_table_.get_table_name().to_string());
    if (checkpoint_->settings != applier_->get_settings().to_json_string()) {
      applier_.emplace(server_info_, statement_info_, archive_table_,
                       PinnedSettings::parse(checkpoint_->settings));
    }
    check_checkpoint();
    if (!options_.savepoint.empty() && options_.savepoint == applier_->get_settings().savepoint) {
      context.log_message("starting from tidb-toolkit's savepoint, " + options_.savepoint);
      options_.on_savepoint_consumed();
    }
    options_.chunk_options.log(std::format("{} {}", statement_info_.chunked_table.name.to_string(),
                                           applier_->get_chunker().get_chunk_plan().to_string()));
    executor_.initialize(get_checkpoint_store(),
                         {&applier_->get_chunker(), &applier_->get_pool(),
                          std::bind_front(&ChunkApplier::apply_chunk, &*applier_),
                          find_ordering_reason(statement_info_).has_value()});
  }

  const DmlOptions options_;
  ConnectionPool pool_;
  ServerInfo server_info_;
  const StatementInfo statement_info_;
  const std::optional<ArchiveTable> archive_table_;
  const std::string fingerprint_;
  ConnectionPool writer_pool_;
  ProgressTable progress_table_;
  // The error is the reason why `progress_table_` is unusable.
  std::expected<void, std::string> progress_table_access_;
  std::unique_ptr<CheckpointStore> journal_checkpoint_store_;
  ChunkExecutor executor_;
  std::optional<Checkpoint> checkpoint_;  // The checkpoint as of the start of this run.
  std::optional<ChunkApplier> applier_;
  Segment totals_;
};

}  // namespace

std::unique_ptr<job::Job> make_dml_job(const Endpoint& endpoint, DmlOptions options) {
  return run_precondition_checks(
      [&] { return std::make_unique<DmlJob>(endpoint, std::move(options)); });
}

}  // namespace shunt::dml
