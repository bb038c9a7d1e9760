#include "base/parallel.h"

#include <gmock/gmock.h>

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/wait.h"
#include "unit/exception_message.h"

namespace shunt {
namespace {

using namespace std::chrono_literals;

TEST(RunInParallel, CallsActionOncePerIndex) {
  std::vector<std::atomic<int>> call_counts(200);
  run_in_parallel(call_counts.size(), [&](size_t i) { ++call_counts[i]; });

  for (const auto& call_count : call_counts) EXPECT_EQ(call_count, 1);
}

TEST(RunInParallel, ZeroTasksDoNotCallAction) {
  run_in_parallel(0, [](size_t i) { ADD_FAILURE() << "unexpected call with index " << i; });
}

TEST(RunInParallel, UsesExactlyMaxThreadsWhenTasksOutnumberThreads) {
  std::mutex mutex;
  std::set<std::thread::id> thread_ids;
  std::atomic<int> started_count = 0;
  run_in_parallel(30, {.max_threads = 3}, [&](size_t) {
    ++started_count;
    EXPECT_TRUE(wait_until([&] { return started_count >= 3; }, 20s));
    std::lock_guard lock(mutex);
    thread_ids.insert(std::this_thread::get_id());
  });

  EXPECT_EQ(thread_ids.size(), 3U);
}

TEST(RunInParallel, RunsAllTasksAndRethrowsErrorOfLowestIndex) {
  std::atomic<int> call_count = 0;
  auto run_task = [&](size_t i) {
    ++call_count;
    if (i >= 2) throw NonRetryableError("task {}", i);
  };

  EXPECT_EQ(get_exception_message<NonRetryableError>(
                [&] { run_in_parallel(10, {.max_threads = 2}, run_task); }),
            "task 2");
  EXPECT_EQ(call_count, 10);
}

TEST(RunInParallel, StopOnErrorSkipsRemainingTasks) {
  std::vector<size_t> indexes;
  auto run_task = [&](size_t i) {
    indexes.push_back(i);
    if (i == 2) throw NonRetryableError("task {}", i);
  };

  EXPECT_THROW(run_in_parallel(10, {.max_threads = 1, .stop_on_error = true}, run_task),
               NonRetryableError);
  EXPECT_THAT(indexes, testing::ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace shunt
