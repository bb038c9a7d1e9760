#include "base/parallel.h"

#include <atomic>
#include <thread>
#include <vector>

namespace shunt {

void run_in_parallel(size_t task_count, const ParallelOptions& options,
                     const std::function<void(size_t)>& action) {
  std::vector<std::exception_ptr> errors(task_count);
  std::atomic<size_t> next_index = 0;
  auto run_tasks = [&] {
    for (size_t i = 0; (i = next_index++) < task_count;) {
      try {
        action(i);
      } catch (...) {
        errors[i] = std::current_exception();
        if (options.stop_on_error) next_index = task_count;
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    for (size_t i = 1; i < std::min(task_count, options.max_threads); ++i)
      threads.emplace_back(run_tasks);
    run_tasks();
  }
  for (const auto& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace shunt
