#include "mysql/chunking/chunk_executor.h"

#include <format>

#include "base/retry.h"
#include "base/units.h"

namespace shunt::mysql {
namespace {

// The engine adjusts the worker count only between work units, so a segment is limited to a few
// seconds of work.
constexpr uint64_t kMaxChunksPerSegment = 10;
constexpr uint64_t kTargetSegmentCount = 64;
// A chunk that exceeds its target duration by this factor is rolled back and retried with fewer
// rows.
constexpr int kChunkTimeoutFactor = 3;
constexpr int kMaxChunkAttempts = 13;
constexpr Backoff kChunkBackoff{milliseconds(10), milliseconds(160)};
// The engine cannot supervise its workers during plan_units(), so each call has a time budget.
constexpr milliseconds kPlanningTimeBudget(100);

}  // namespace

ChunkExecutor::ChunkExecutor(const ServerInfo& server_info, ConnectionPool& pool,
                             const TableName& table, ChunkOptions options)
    : options_(std::move(options)),
      load_monitor_(server_info, options_.load_monitor),
      table_lock_(pool, table),
      chunk_sizer_(options_.chunk_time, options_.max_rows) {
  load_monitor_.validate_replicas();
  if (server_info.is_read_only) {
    throw PreconditionError(
        "{} is read-only (read_only is enabled); if it is a replica, connect to its primary "
        "instead",
        server_info.endpoint.url.get_address());
  }
}

job::JobDescriptor ChunkExecutor::make_job_descriptor(std::string kind, std::string job_key) {
  return {.kind = std::move(kind),
          .job_key = std::move(job_key),
          .size_unit = "rows",
          .replans_on_resume = true,
          .default_worker_count = 4};
}

void ChunkExecutor::initialize(CheckpointStore& checkpoint_store, ChunkHandler handler) {
  checkpoint_store_ = &checkpoint_store;
  handler_ = std::move(handler);
}

// Returns the number of segments to plan, waiting up to kPlanningTimeBudget for it to be nonzero.
// Planning reads the table, so it stays only slightly ahead of the workers and stops while they are
// paused.
size_t ChunkExecutor::wait_for_demand(const std::stop_token& stop_token) {
  std::unique_lock lock(mutex_);
  auto get_segment_demand = [&] {
    const size_t target_count =
        running_segment_count_ + std::max<size_t>(running_segment_count_, 2);
    return target_count - std::min(target_count, issued_segment_ids_.size());
  };
  demand_changed_.wait_for(lock, stop_token, kPlanningTimeBudget,
                           [&] { return get_segment_demand() > 0; });
  return get_segment_demand();
}

void ChunkExecutor::add_segments(Checkpoint& checkpoint, size_t segment_demand,
                                 const std::stop_token& stop_token) const {
  const uint64_t row_count = std::clamp(
      handler_.chunker->get_chunk_plan().estimated_row_count / kTargetSegmentCount,
      2 * chunk_sizer_.get_row_count(), kMaxChunksPerSegment * chunk_sizer_.get_row_count());
  Segment& unplanned_segment = checkpoint.unplanned_segment;
  const auto deadline = Clock::now() + kPlanningTimeBudget;
  for (size_t i = 0; i < segment_demand && !unplanned_segment.remaining_range.empty() &&
                     (i == 0 || Clock::now() < deadline);
       ++i) {
    const Chunker::SplitPoint split_point = handler_.chunker->find_segment_end(
        unplanned_segment.remaining_range, row_count, {.stop_token = stop_token});
    checkpoint.segments.push_back({++unplanned_segment.id,
                                   {unplanned_segment.remaining_range.lower_bound, split_point.end},
                                   *split_point.row_count});
    unplanned_segment.advance_to(split_point.end, *split_point.row_count);
  }
}

// Plans from the stored checkpoint only, so a chunk whose commit was lost in a server crash is
// detected and executed again.
job::UnitBatch ChunkExecutor::plan_units(job::JobContext& context) {
  using Next = job::UnitBatch::NextPlan;
  const size_t segment_demand = wait_for_demand(context.get_stop_token());
  if (segment_demand == 0)
    return {.cursor = checkpoint_store_->get_cursor(),
            .next_plan = Next::kWhenQueueIsLow,
            .unplanned_size = unplanned_row_count_};
  std::unique_lock lock(mutex_);
  const std::set<int64_t> issued_segment_ids = issued_segment_ids_;
  lock.unlock();

  const auto old_checkpoint = checkpoint_store_->read_checkpoint();
  if (!old_checkpoint || old_checkpoint->state == Checkpoint::State::kAborted) {
    throw NonRetryableError(
        "the job's checkpoint was deleted or marked as aborted by another process");
  }
  Checkpoint new_checkpoint = *old_checkpoint;
  new_checkpoint.merge_finished_segments();
  if (!handler_.is_sequential || new_checkpoint.segments.empty())
    add_segments(new_checkpoint, handler_.is_sequential ? 1 : segment_demand,
                 context.get_stop_token());
  checkpoint_store_->add_segments(*old_checkpoint, new_checkpoint);
  log_progress(new_checkpoint);

  unplanned_row_count_ = new_checkpoint.unplanned_segment.remaining_row_count;
  job::UnitBatch batch{.cursor = checkpoint_store_->get_cursor(),
                       .unplanned_size = unplanned_row_count_};
  batch.next_plan =
      new_checkpoint.segments.empty() ? Next::kNever
      : handler_.is_sequential || new_checkpoint.unplanned_segment.remaining_range.empty()
          ? Next::kAfterAllUnitsEnd
          : Next::kWhenQueueIsLow;
  const ChunkKey& key = handler_.chunker->get_chunk_plan().key;
  lock.lock();
  for (const Segment& segment : new_checkpoint.segments) {
    if (issued_segment_ids.contains(segment.id)) continue;
    issued_segment_ids_.insert(segment.id);
    batch.units.push_back({key.format_bound(segment.remaining_range.lower_bound) + " to " +
                               key.format_bound(segment.remaining_range.upper_bound),
                           std::to_string(segment.id), segment.remaining_row_count});
    if (handler_.is_sequential) break;
  }
  return batch;
}

void ChunkExecutor::log_progress(const Checkpoint& checkpoint) {
  const Segment total_progress = checkpoint.get_total_progress();
  if (std::exchange(last_logged_bound_, total_progress.remaining_range.lower_bound) ==
      total_progress.remaining_range.lower_bound)
    return;
  const ChunkPlan& chunk_plan = handler_.chunker->get_chunk_plan();
  const double remaining_fraction = static_cast<double>(total_progress.remaining_row_count) /
                                    static_cast<double>(chunk_plan.estimated_row_count + 1);
  options_.log(std::format("write savepoint {}, complete percent: {:.2f}%",
                           chunk_plan.key.format_bound(total_progress.remaining_range.lower_bound),
                           total_progress.remaining_range.empty()
                               ? 100
                               : std::clamp(100 * (1 - remaining_fraction), 0.0, 99.99)));
}

job::JobStep ChunkExecutor::make_step() {
  return {"chunks", [this](job::WorkUnit& unit, job::JobContext& context) {
            const int64_t segment_id = std::stoll(unit.payload);
            auto update_running_count = [&](int count_delta, bool is_finished) {
              std::lock_guard lock(mutex_);
              running_segment_count_ += count_delta;
              if (is_finished) issued_segment_ids_.erase(segment_id);
              demand_changed_.notify_all();
            };
            update_running_count(1, false);
            try {
              process_segment(segment_id, context);
            } catch (...) {
              update_running_count(-1, false);
              throw;
            }
            update_running_count(-1, true);
            options_.log(std::format("Task on [{}] Finished", unit.label));
          }};
}

// Processes the chunks of the segment `segment_id`. After any failed attempt, the segment is read
// again, because only the checkpoint has its committed position.
void ChunkExecutor::process_segment(int64_t segment_id, job::JobContext& context) {
  std::optional<Segment> segment;
  uint64_t max_row_count = options_.max_rows;
  uint64_t row_count = 0;
  auto handle_error = [&](const RetryableError& error, int /*failure_count*/) {
    if (is_instance<QueryLimitError>(error)) {
      chunk_sizer_.record_chunk(row_count, kChunkTimeoutFactor * options_.chunk_time);
    } else if (!is_instance<TransactionConflictError>(error)) {
      return RetryDecision::kRethrow;
    }
    segment.reset();
    max_row_count = std::max<uint64_t>(row_count / 4, 1);
    return RetryDecision::kRetry;
  };
  const RetryPolicy policy{.max_attempts = kMaxChunkAttempts,
                           .backoff = kChunkBackoff,
                           .stop_token = context.get_stop_token(),
                           .on_error = handle_error};
  do {
    call_with_retries(policy, [&] {
      if (is_paused_) throw CancelledError();  // The engine requeues the work unit.
      row_count = std::min(chunk_sizer_.get_row_count(), max_row_count);
      if (!segment) segment = checkpoint_store_->read_segment(segment_id);
      if (segment && !segment->remaining_range.empty())
        segment = commit_chunk(*segment, row_count, context);
    });
    max_row_count = std::min(2 * max_row_count, options_.max_rows);
  } while (segment && !segment->remaining_range.empty());
}

Segment ChunkExecutor::commit_chunk(const Segment& segment, uint64_t row_count,
                                    job::JobContext& context) {
  const Chunker::SplitPoint split_point =
      handler_.chunker->find_chunk_end(segment.remaining_range, row_count,
                                       {.stop_token = context.get_stop_token()}, options_.max_rows);
  const uint64_t scanned_row_count =
      split_point.row_count.value_or(std::min(row_count, segment.remaining_row_count));
  context.throttle_work(scanned_row_count);
  QueryLimits limits{.stop_token = context.get_stop_token()};
  if (row_count > ChunkSizer::kMinRowCount)
    limits.timeout = kChunkTimeoutFactor * options_.chunk_time;
  Segment new_segment = segment;
  new_segment.advance_to(split_point.end, scanned_row_count);
  ++new_segment.chunk_count;

  auto connection = handler_.writer_pool->acquire_connection();
  const auto start_time = Clock::now();
  connection->execute("BEGIN");
  new_segment.changed_row_count += handler_.apply_chunk(
      *connection, {segment.remaining_range.lower_bound, split_point.end}, limits);
  if (!connection->is_in_transaction())
    throw TransactionConflictError(
        "the server rolled back the transaction of a chunk in segment {}", segment.id);
  checkpoint_store_->commit_chunk(*connection, segment, new_segment);

  const auto elapsed_time = Clock::now() - start_time;
  chunk_sizer_.record_chunk(scanned_row_count, elapsed_time);
  if (row_count <= ChunkSizer::kMinRowCount &&
      elapsed_time > kChunkTimeoutFactor * options_.chunk_time) {
    std::call_once(slow_chunk_warning_flag_, [&] {
      context.log_message(
          std::format("a chunk of only {} took {}; if this persists, check the statement's "
                      "execution plan or increase --chunk-time",
                      format_plural(row_count, "row"), format_duration(elapsed_time)));
    });
  }
  return new_segment;
}

void ChunkExecutor::renew_lock() {
  try {
    table_lock_.renew();
  } catch (const Error&) {
    is_paused_ = true;
    throw;
  }
}

job::LoadStatus ChunkExecutor::read_load_status() {
  std::unique_lock lock(mutex_);
  const size_t own_statement_count = running_segment_count_;
  lock.unlock();
  try {
    job::LoadStatus load_status = load_monitor_.read_load_status(own_statement_count);
    is_paused_ = load_status.level == job::LoadStatus::Level::kPause;
    return load_status;
  } catch (const Error&) {
    is_paused_ = true;
    throw;
  }
}

KeyRange ChunkExecutor::get_first_chunk_range(const Chunker& chunker,
                                              const KeyRange& remaining_range) const {
  return remaining_range.empty()
             ? remaining_range
             : KeyRange{
                   remaining_range.lower_bound,
                   chunker.find_segment_end(remaining_range, chunk_sizer_.get_row_count()).end};
}

std::vector<std::vector<std::string>> ChunkExecutor::describe_plan(
    const ChunkPlan& chunk_plan) const {
  return {
      {"key", chunk_plan.to_string()},
      {"rows", std::format("about {} in that range", format_count(chunk_plan.estimated_row_count))},
      {"chunks", std::format("{} ms each, of up to {}{}", options_.chunk_time.count(),
                             format_plural(options_.max_rows, "row"),
                             chunk_plan.key.is_unique ? "" : ", or more where the key repeats")},
      {"throttle", load_monitor_.describe_limits()}};
}

}  // namespace shunt::mysql
