#include "job/engine/job_runner.h"

#include <algorithm>
#include <atomic>
#include <format>

#include "job/engine/status_reporter.h"
#include "job/engine/worker_pool.h"

namespace shunt::job {
namespace {

using namespace std::chrono_literals;

class JobRunner final : JobContext {
 public:
  JobRunner(Job& job, Journal& journal, const RunOptions& options)
      : job_(job),
        descriptor_(job.get_descriptor()),
        journal_(journal),
        options_(options),
        job_id_(journal.acquire_job(descriptor_, options.invocation)),
        is_new_job_(journal.get_job(job_id_).run_count == 1),
        status_reporter_(journal, job_id_),
        progress_printer_(options.progress_style, descriptor_.size_unit,
                          [this](auto& message) { status_reporter_.append_log(message); }),
        worker_pool_(job, journal, job_id_, throttler_, progress_printer_, options) {
    journal_.update_limits(job_id_, options.limits_update);
    // The abort request is stored so that status readers and remote workers see it.
    if (options.should_abort) journal_.set_control_request(job_id_, ControlRequest::kAbort);
    apply_operator_requests();
    publish_status({});
  }

  RunResult run_to_completion() {
    auto start_time = Clock::now();
    std::stop_callback on_interrupt(options_.interrupt_token, [&] { stop_source_.request_stop(); });
    std::jthread journal_poll_thread(
        [&](const std::stop_token& stop_token) { poll_journal(stop_token); });
    std::jthread load_monitor_thread = throttler_.start_load_monitor(job_);
    std::jthread wait_notifier_thread(
        [&](const std::stop_token& stop_token) { notify_waits(stop_token); });
    RunResult result{.job_id = job_id_};
    bool is_precondition_error = false;
    auto record_failure = [&](const std::exception& error) {
      if (result.error_message != error.what()) {
        result.error_message += (result.error_message.empty() ? "" : "\nCleanup also failed: ");
        result.error_message += error.what();
      }
      result.status = RunResult::Status::kFailed;
    };

    try {
      retry_job_call([&] { job_.open(*this); });
      if (options_.should_abort) throw CancelledError();
      run_planning_loop();
    } catch (const CancelledError&) {
      bool should_abort = options_.should_abort || is_abort_requested_;
      result.status = should_abort ? RunResult::Status::kAborted : RunResult::Status::kInterrupted;
    } catch (const std::exception& error) {
      is_precondition_error = is_instance<PreconditionError>(error);
      record_failure(error);
    }
    worker_pool_.stop_workers();
    if (has_planned_) refresh_shard_sizes();
    try {
      close_job(result.status);
    } catch (const std::exception& error) {
      is_precondition_error = false;
      record_failure(error);
    }

    journal_poll_thread = {};
    wait_notifier_thread = {};
    if (result.status == RunResult::Status::kInterrupted && journal_error_)
      record_failure(*journal_error_);
    if (result.status == RunResult::Status::kDone) result.summary = job_.get_summary();
    journal_.set_status(job_id_, result.error_message + result.summary.incomplete_work);
    if (!result.error_message.empty()) status_reporter_.append_log(result.error_message);
    publish_status({.is_running = false});
    result.totals = journal_.get_totals(job_id_);
    if (is_precondition_error && result.totals.done_unit_count == 0) {
      if (is_new_job_) journal_.delete_job(job_id_);
      throw PreconditionError("{}", result.error_message);
    }
    result.elapsed = Clock::now() - start_time;
    return result;
  }

 private:
  void throttle_work(uint64_t size) override { throttler_.throttle_work(size, get_stop_token()); }
  std::stop_token get_stop_token() const override { return stop_source_.get_token(); }
  void log_message(const std::string& message) override { progress_printer_.log_message(message); }

  void run_planning_loop() {
    PlannerState planner_state{.cursor = journal_.get_job(job_id_).cursor};
    // `next_plan` starts as kAfterAllUnitsEnd, because the next batch may depend on units left open
    // by a previous run.
    for (auto next_plan = UnitBatch::NextPlan::kAfterAllUnitsEnd; !stop_source_.stop_requested();) {
      JobTotals totals = journal_.get_totals(job_id_);
      uint64_t open_unit_count = totals.unit_count - totals.done_unit_count;
      bool is_plan_due = next_plan == UnitBatch::NextPlan::kWhenQueueIsLow
                             ? open_unit_count < 2 * kMaxWorkers
                             : open_unit_count == 0;
      planner_state.obsolete_unit_count += process_worker_results(open_unit_count, is_plan_due);
      if (has_planned_ && Clock::now() - shard_refresh_time_ >= 1s) refresh_shard_sizes();
      if (!is_plan_due) continue;
      if (next_plan == UnitBatch::NextPlan::kNever) return;

      planner_state.done_unit_count = totals.done_unit_count;
      planner_state.for_each_done_unit = [this](const auto& visitor) {
        journal_.for_each_done_unit(job_id_, visitor);
      };
      UnitBatch batch;
      retry_job_call([&] { batch = job_.plan_batch(planner_state, *this); });
      has_planned_ = true;
      refresh_shard_sizes();
      journal_.append_batch(job_id_, batch);
      planner_state = {.cursor = batch.cursor};
      next_plan = batch.next_plan;
      unplanned_size_ = batch.unplanned_size;
    }
    throw CancelledError();
  }

  // Polls the worker pool and commits the staged units if a commit is due. Returns the number of
  // units that became obsolete.
  uint64_t process_worker_results(uint64_t open_unit_count, bool is_nonblocking) {
    WorkerPool::WorkerResults results = worker_pool_.poll_results(is_nonblocking ? 0ms : 100ms);
    if (results.error) std::rethrow_exception(results.error);
    throttler_.check_stall_timeout(options_.stall_timeout);
    if (staged_units_.empty()) first_staged_time_ = Clock::now();
    std::ranges::move(results.staged_units, std::back_inserter(staged_units_));
    if (staged_units_.empty()) return results.obsolete_count;

    size_t unit_count = 0;
    uint64_t commit_size = 0;
    auto is_commit_full = [&] {
      return unit_count >= descriptor_.max_commit_units ||
             commit_size >= descriptor_.max_commit_size;
    };
    while (unit_count < staged_units_.size() && !is_commit_full())
      commit_size += staged_units_[unit_count++].size;
    bool is_commit_due = is_commit_full() || staged_units_.size() >= open_unit_count ||
                         worker_pool_.is_idle() ||
                         Clock::now() - first_staged_time_ >= options_.commit_interval;
    return results.obsolete_count + (is_commit_due && throttler_.get_stall_duration() == 0s
                                         ? commit_staged_units(unit_count)
                                         : 0);
  }

  uint64_t commit_staged_units(size_t unit_count) {
    std::span<const WorkUnit> units(staged_units_.data(), unit_count);
    std::vector<int64_t> committed_ids;
    retry_job_call([&] {
      for (const WorkUnit& unit : units) {
        if (!journal_.update_unit(unit, UnitState::kStaged)) throw LeaseLostError();
      }
      committed_ids = job_.commit_units(units, *this);
    });
    for (const WorkUnit& unit : units) {
      const bool is_done = std::ranges::contains(committed_ids, unit.id);
      journal_.update_unit(unit, is_done ? UnitState::kDone : UnitState::kObsolete);
    }
    worker_pool_.release_staged_units(units);
    staged_units_.erase(staged_units_.begin(), staged_units_.begin() + std::ssize(units));
    return unit_count - committed_ids.size();
  }

  void close_job(RunResult::Status status) {
    auto reason = status == RunResult::Status::kDone      ? Job::CloseReason::kDone
                  : status == RunResult::Status::kAborted ? Job::CloseReason::kAborted
                                                          : Job::CloseReason::kSuspended;
    if (reason == Job::CloseReason::kSuspended) {
      job_.close(reason, *this);
      return;
    }
    if (reason == Job::CloseReason::kAborted && descriptor_.is_shared) wait_for_remote_workers();
    retry_job_call([&] { job_.close(reason, *this); });
    journal_.set_state(job_id_,
                       reason == Job::CloseReason::kDone ? JobState::kDone : JobState::kAborted);
  }

  // Waits until each remote worker has seen the abort request and left, or its lease has expired.
  // Otherwise a running step could recreate state that the abort removes.
  void wait_for_remote_workers() {
    wait_until([&] { return journal_.get_job(job_id_).process_count <= 1; }, 1min,
               options_.interrupt_token);
  }

  // Calls `action`, retrying it after a RetryableError. Each retry waits until the servers are
  // reachable. It does not wait for high load to subside, because the retry may release resources
  // that the failed attempt holds.
  void retry_job_call(const std::function<void()>& action) {
    std::exception_ptr last_error;
    bool has_server_timed_out = false;
    auto handle_error = [&](const RetryableError& error, int failure_count) {
      if (failure_count > options_.max_retries || has_server_timed_out ||
          stop_source_.stop_requested()) {
        return RetryDecision::kRethrow;
      }
      log_message(std::format("{}; retrying", error.what()));
      last_error = std::current_exception();
      return RetryDecision::kRetry;
    };
    auto is_server_reachable = [&] { return !throttler_.is_server_unreachable(); };
    call_with_retries(
        {.backoff = options_.backoff, .stop_token = get_stop_token(), .on_error = handle_error},
        [&] {
          has_server_timed_out =
              last_error &&
              !wait_until(is_server_reachable, options_.stall_timeout, get_stop_token());
          if (has_server_timed_out) std::rethrow_exception(last_error);
          action();
        });
  }

  void apply_operator_requests() {
    JobRecord job_record = journal_.get_job(job_id_);
    throttler_.apply_job_record(job_record);
    if (job_record.control_request != ControlRequest::kAbort || options_.should_abort) return;
    is_abort_requested_ = true;
    stop_source_.request_stop();
  }

  void poll_journal(const std::stop_token& stop_token) {
    std::string previous_reason;
    for (int poll_count = 1; sleep_for(200ms, stop_token); ++poll_count) {
      try {
        apply_operator_requests();
        std::string reason = throttler_.get_throttle_reason();
        const bool has_reason_changed = std::exchange(previous_reason, reason) != reason;
        if (has_reason_changed) {
          const std::string message = reason.empty() ? "resumed" : reason;
          status_reporter_.append_log(message, StatusReporter::LogCategory::kThrottle);
          progress_printer_.print_message(message);
        }
        JobTotals totals = journal_.get_totals(job_id_);
        totals.total_size += unplanned_size_;
        const uint64_t in_flight_size = worker_pool_.get_in_flight_size();
        const double rate = progress_printer_.update_progress(totals, in_flight_size, reason);
        if (has_reason_changed || poll_count % 5 == 0) {
          publish_status(
              {.in_flight_size = in_flight_size, .rate = rate, .throttle_reason = reason});
        }
      } catch (const std::exception& error) {
        log_message(error.what());
        journal_error_ = NonRetryableError("{}", error.what());
        // The run stops, because pause and abort requests cannot reach it without the journal.
        stop_source_.request_stop();
        return;
      }
    }
  }

  void refresh_shard_sizes() {
    try {
      status_reporter_.update_shard_sizes(job_.get_shard_sizes());
    } catch (const std::exception&) {
      // The previous sizes remain published. An error that affects the job also occurs in a step,
      // which reports it.
    }
    shard_refresh_time_ = Clock::now();
  }

  void publish_status(ProgressSnapshot snapshot) {
    snapshot.done_size = journal_.get_totals(job_id_).done_size;
    snapshot.unplanned_size = unplanned_size_;
    status_reporter_.publish_status(snapshot);
  }

  void notify_waits(const std::stop_token& stop_token) {
    bool is_waiting = false;
    for (auto next_notify_time = Clock::now(); options_.on_wait && sleep_for(200ms, stop_token);) {
      const std::string reason = throttler_.get_wait_reason();
      if (is_waiting ? !reason.empty() : reason.empty() || Clock::now() < next_notify_time)
        continue;
      is_waiting = !is_waiting;
      if (is_waiting) next_notify_time = Clock::now() + 1min;
      options_.on_wait(job_id_, reason);
    }
  }

  Job& job_;
  const JobDescriptor descriptor_;
  Journal& journal_;
  const RunOptions& options_;
  const JobId job_id_;
  const bool is_new_job_;
  StatusReporter status_reporter_;
  ProgressPrinter progress_printer_;
  Throttler throttler_;
  WorkerPool worker_pool_;
  std::stop_source stop_source_;
  std::atomic<bool> is_abort_requested_ = false;
  // The journal polling thread writes this member. It is read only after that thread is joined.
  std::optional<NonRetryableError> journal_error_;
  std::vector<WorkUnit> staged_units_;
  Clock::time_point first_staged_time_;
  std::atomic<uint64_t> unplanned_size_ = status_reporter_.get_unplanned_size();
  bool has_planned_ = false;
  Clock::time_point shard_refresh_time_;
};

}  // namespace

RunResult run_job(Job& job, Journal& journal, const RunOptions& options) {
  return JobRunner(job, journal, options).run_to_completion();
}

}  // namespace shunt::job
