#pragma once

#include <cstddef>
#include <functional>

namespace shunt {

struct ParallelOptions {
  size_t max_threads = 64;
  bool stop_on_error = false;  // If true, no further task starts after a task has thrown.
};

// Calls `action` concurrently with each index from 0 to `task_count` - 1, and waits for all calls.
// If any call threw, rethrows the exception of the lowest such index.
void run_in_parallel(size_t task_count, const ParallelOptions& options,
                     const std::function<void(size_t)>& action);

inline void run_in_parallel(size_t task_count, const std::function<void(size_t)>& action) {
  run_in_parallel(task_count, {}, action);
}

template <typename Items, typename Action>
void for_each_in_parallel(const Items& items, Action action) {
  run_in_parallel(std::size(items), [&](size_t i) { action(*std::next(std::begin(items), i)); });
}

}  // namespace shunt
