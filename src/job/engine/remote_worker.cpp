#include "job/engine/worker_pool.h"

namespace shunt::job {

uint64_t run_remote_worker(Job& job, Journal& journal, JobId job_id, const RunOptions& options) {
  journal.join_job(job_id);
  ProgressPrinter progress_printer(options.progress_style, job.get_descriptor().size_unit);
  Throttler throttler;
  WorkerPool worker_pool(job, journal, job_id, throttler, progress_printer, options,
                         WorkerPool::Role::kRemoteWorker);
  std::jthread load_monitor_thread = throttler.start_load_monitor(job);
  uint64_t finished_count = 0;
  while (!options.interrupt_token.stop_requested()) {
    JobRecord job_record = journal.get_job(job_id);
    if (job_record.state != JobState::kUnfinished || !job_record.has_live_owner ||
        job_record.control_request == ControlRequest::kAbort)
      break;
    throttler.apply_job_record(job_record);
    throttler.check_stall_timeout(options.stall_timeout);
    progress_printer.update_progress(journal.get_totals(job_id), worker_pool.get_in_flight_size(),
                                     throttler.get_throttle_reason());
    WorkerPool::WorkerResults results = worker_pool.poll_results(milliseconds(200));
    if (results.error) std::rethrow_exception(results.error);
    finished_count += results.finished_count;
  }
  worker_pool.stop_workers();
  return finished_count + worker_pool.take_results().finished_count;
}

}  // namespace shunt::job
