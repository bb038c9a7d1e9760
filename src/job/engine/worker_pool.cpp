#include "job/engine/worker_pool.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <utility>

namespace shunt::job {

class WorkerPool::UnitContext final : public JobContext {
 public:
  UnitContext(WorkerPool& worker_pool, const WorkUnit& unit)
      : worker_pool_(worker_pool), unit_(unit) {}

  void throttle_work(uint64_t size) override {
    worker_pool_.throttler_.throttle_work(size, get_stop_token());
    std::lock_guard lock(worker_pool_.mutex_);
    uint64_t& processed_size = worker_pool_.processed_size_by_unit_[unit_.id];
    processed_size = std::min(processed_size + size, unit_.size);
  }
  std::stop_token get_stop_token() const override { return worker_pool_.stop_source_.get_token(); }
  void log_message(const std::string& message) override {
    worker_pool_.progress_printer_.log_message(message);
  }
  void verify_lease() override { worker_pool_.save_unit(unit_, UnitState::kRunning); }

 private:
  WorkerPool& worker_pool_;
  const WorkUnit& unit_;
};

WorkerPool::WorkerPool(Job& job, Journal& journal, JobId job_id, Throttler& throttler,
                       ProgressPrinter& progress_printer, const RunOptions& options, Role role)
    : descriptor_(job.get_descriptor()),
      steps_(job.get_steps()),
      journal_(journal),
      job_id_(job_id),
      throttler_(throttler),
      progress_printer_(progress_printer),
      options_(options),
      failed_unit_delay_(role == Role::kOwner ? std::chrono::hours(1) : milliseconds(1000)) {}

WorkerPool::WorkerResults WorkerPool::poll_results(milliseconds timeout) {
  std::unique_lock lock(mutex_);
  while (std::ssize(threads_) < throttler_.get_concurrency_limit())
    threads_.emplace_back([this] { run_worker(); });
  work_available_.notify_all();
  results_available_.wait_for(lock, timeout, [&] { return has_unit_ended_; });
  has_unit_ended_ = false;
  return std::exchange(results_, {});
}

WorkerPool::WorkerResults WorkerPool::take_results() {
  std::lock_guard lock(mutex_);
  return std::exchange(results_, {});
}

void WorkerPool::release_staged_units(std::span<const WorkUnit> units) {
  std::lock_guard lock(mutex_);
  for (const WorkUnit& unit : units) {
    processed_size_by_unit_.erase(unit.id);
    --staged_unit_count_;
    staged_size_ -= unit.size;
  }
  has_unit_ended_ = true;
}

void WorkerPool::stop_workers() {
  stop_source_.request_stop();
  threads_.clear();
}

uint64_t WorkerPool::get_in_flight_size() const {
  std::lock_guard lock(mutex_);
  return std::ranges::fold_left(processed_size_by_unit_ | std::views::values, uint64_t{0},
                                std::plus());
}

bool WorkerPool::is_idle() const {
  std::lock_guard lock(mutex_);
  return running_count_ == 0 && throttler_.get_concurrency_limit() == 0;
}

std::optional<WorkUnit> WorkerPool::claim_next_unit() {
  // The staging capacity is twice the commit limits, so that the next commit can be staged while
  // the current one runs.
  auto has_staging_capacity = [&] {
    return descriptor_.max_commit_units == 0 ||
           (staged_unit_count_ < 2 * descriptor_.max_commit_units &&
            staged_size_ < 2 * descriptor_.max_commit_size);
  };
  std::optional<WorkUnit> unit;
  std::unique_lock lock(mutex_);
  work_available_.wait(lock, stop_source_.get_token(), [&] {
    if (!stop_source_.stop_requested() && running_count_ < throttler_.get_concurrency_limit() &&
        has_staging_capacity())
      unit = journal_.claim_unit(job_id_);
    return unit.has_value();
  });
  if (unit) ++running_count_;
  return unit;
}

void WorkerPool::run_worker() {
  std::exception_ptr error;
  try {
    while (auto unit = claim_next_unit()) {
      run_unit(*unit);
      std::lock_guard lock(mutex_);
      --running_count_;
      has_unit_ended_ = true;
      results_available_.notify_all();
    }
    return;
  } catch (...) {
    error = std::current_exception();
  }
  // `error` is published outside the catch block, so that only one thread references the exception
  // at a time.
  std::lock_guard lock(mutex_);
  if (!results_.error) results_.error = std::move(error);
  has_unit_ended_ = true;
  results_available_.notify_all();
}

void WorkerPool::save_unit(const WorkUnit& unit, UnitState state) {
  if (!journal_.update_unit(unit, state)) throw LeaseLostError();
}

void WorkerPool::run_steps(WorkUnit& unit) {
  UnitContext context(*this, unit);
  auto last_step_it = std::ranges::find(steps_, unit.last_step, &JobStep::name);
  for (auto step_it = last_step_it == steps_.end() ? steps_.begin() : last_step_it + 1;
       step_it != steps_.end(); ++step_it) {
    if (stop_source_.stop_requested()) throw CancelledError();
    step_it->action(unit, context);
    unit.last_step = step_it->name;
    if (step_it + 1 != steps_.end()) save_unit(unit, UnitState::kRunning);
  }
}

void WorkerPool::run_unit(WorkUnit& unit) {
  bool is_staged = false;
  try {
    run_steps(unit);
    save_unit(unit, descriptor_.max_commit_units != 0 ? UnitState::kStaged : UnitState::kDone);
    is_staged = descriptor_.max_commit_units != 0;
    std::lock_guard lock(mutex_);
    results_.finished_count += 1;
  } catch (const LeaseLostError& error) {
    progress_printer_.log_message(std::format("{}: {}", unit.label, error.what()));
  } catch (const CancelledError&) {
    journal_.update_unit(unit, UnitState::kQueued);
  } catch (const ObsoleteUnitError& error) {
    // `mutex_` is held across the journal update, so a thread that reads the new state from the
    // journal also sees the incremented `obsolete_count`.
    std::lock_guard lock(mutex_);
    ++results_.obsolete_count;
    journal_.update_unit(unit, UnitState::kObsolete, error.what());
  } catch (const RestartUnitError& error) {
    unit.last_step.clear();
    schedule_retry(unit, error.what());
  } catch (const RetryableError& error) {
    schedule_retry(unit, error.what());
  } catch (const std::exception& error) {
    journal_.update_unit(unit, UnitState::kQueued, error.what(), failed_unit_delay_);
    throw;
  }
  std::lock_guard lock(mutex_);
  if (is_staged) {
    results_.staged_units.push_back(unit);
    ++staged_unit_count_;
    staged_size_ += unit.size;
  } else {
    processed_size_by_unit_.erase(unit.id);
  }
}

void WorkerPool::schedule_retry(WorkUnit& unit, const std::string& error_message) {
  bool should_retry = ++unit.failure_count <= options_.max_retries;
  journal_.update_unit(
      unit, UnitState::kQueued, error_message,
      should_retry ? options_.backoff.get_delay(unit.failure_count) : failed_unit_delay_);
  if (!should_retry) throw NonRetryableError("{}: {}", unit.label, error_message);
  progress_printer_.log_message(std::format("{}: {}; retrying", unit.label, error_message));
}

}  // namespace shunt::job
