#include "job/engine/job_runner.h"

#include <gmock/gmock.h>

#include <atomic>
#include <future>

#include "fakes/scripted_job.h"
#include "job/engine/job_admin.h"
#include "unit/exception_message.h"
#include "unit/temp_directory.h"

namespace shunt::job {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using Status = RunResult::Status;
using NextPlan = UnitBatch::NextPlan;
using CloseReason = Job::CloseReason;

constexpr JobId kFirstJobId = 1;

bool wait_for_condition(const std::function<bool()>& condition) {
  return wait_until(condition, 20s);
}

void block_until_stopped(const JobContext& context) {
  if (!sleep_for(20s, context.get_stop_token())) throw CancelledError();
}

class JobRunnerTest : public testing::Test {
 protected:
  // Each run opens a separate Journal object, which simulates a new process.
  RunResult run_scripted_job() { return run_job(job, *open_journal(journal_path), options); }
  std::future<RunResult> start_job() {
    return std::async(std::launch::async, [this] { return run_scripted_job(); });
  }

  void add_batch(std::string_view labels, NextPlan next_plan = NextPlan::kNever) {
    job.batches.push_back({ScriptedJob::make_units(labels), "", next_plan});
  }

  template <typename ErrorType>
  void inject_failure(const std::string& failing_call, size_t failure_count) {
    job.on_step = [=, this](const std::string& call, WorkUnit&, JobContext&) {
      if (call == failing_call && job.get_calls(call).size() <= failure_count)
        throw ErrorType("injected failure");
    };
  }

  void set_commit_limits(size_t max_units, uint64_t max_size) {
    job.descriptor.max_commit_units = max_units;
    job.descriptor.max_commit_size = max_size;
  }

  TempDirectory temp_directory;
  std::string journal_path = temp_directory.get_path("journal.db");
  // Tests use `journal` to inspect and control the job as an operator would.
  std::unique_ptr<Journal> journal = open_journal(journal_path);
  ScriptedJob job;
  RunOptions options{.limits_update = {.worker_count = 1},
                     .max_retries = 2,
                     .backoff = {2ms, 1min, false},
                     .progress_style = ProgressPrinter::Style::kSilent};
};

TEST_F(JobRunnerTest, RunsStepsOfEachUnitInOrder) {
  add_batch("ab");

  const RunResult result = run_scripted_job();

  EXPECT_EQ(result.status, Status::kDone);
  EXPECT_THAT(job.get_calls(), ElementsAre("plan", "copy a", "check a", "copy b", "check b"));
  EXPECT_EQ(result.totals.done_unit_count, 2U);
  EXPECT_EQ(result.totals.done_size, 20U);
  EXPECT_THAT(job.close_reasons, ElementsAre(CloseReason::kDone));
  EXPECT_EQ(journal->get_job(result.job_id).state, JobState::kDone);
}

TEST_F(JobRunnerTest, RetryableErrorRequeuesUnitAndRepeatsOnlyFailedStep) {
  add_batch("ab");
  inject_failure<RetryableError>("check a", 1);

  EXPECT_EQ(run_scripted_job().status, Status::kDone);
  EXPECT_THAT(job.get_calls("c"), ElementsAre("copy a", "check a", "copy b", "check b", "check a"));
}

TEST_F(JobRunnerTest, RestartUnitErrorRepeatsAllSteps) {
  add_batch("a");
  inject_failure<RestartUnitError>("check a", 1);

  EXPECT_EQ(run_scripted_job().status, Status::kDone);
  EXPECT_THAT(job.get_calls("c"), ElementsAre("copy a", "check a", "copy a", "check a"));
}

TEST_F(JobRunnerTest, JobFailsWhenUnitExceedsMaxRetries) {
  add_batch("a");
  inject_failure<RetryableError>("copy a", 100);

  const RunResult result = run_scripted_job();

  EXPECT_EQ(result.status, Status::kFailed);
  EXPECT_EQ(result.error_message, "a: injected failure");
  EXPECT_THAT(job.get_calls("copy"), SizeIs(3));
  EXPECT_THAT(job.close_reasons, ElementsAre(CloseReason::kSuspended));
  EXPECT_EQ(journal->get_job(result.job_id).state, JobState::kUnfinished);
  EXPECT_EQ(journal->get_job(result.job_id).status_message, "a: injected failure");
}

TEST_F(JobRunnerTest, FailingOpenIsRetriedUpToMaxRetriesThenJobIsClosed) {
  int attempt_count = 0;
  job.on_open = [&] { throw RetryableError("attempt {}", ++attempt_count); };

  const RunResult result = run_scripted_job();

  EXPECT_EQ(result.status, Status::kFailed);
  EXPECT_EQ(result.error_message, "attempt 3");
  EXPECT_THAT(job.close_reasons, ElementsAre(CloseReason::kSuspended));
}

TEST_F(JobRunnerTest, SecondRunResumesFromStoredStepStepDataAndCursor) {
  add_batch("ab", NextPlan::kAfterAllUnitsEnd);
  add_batch("c");
  job.on_step = [](const std::string& call, WorkUnit& unit, JobContext&) {
    if (call == "copy b") unit.step_data = "staged rows";
    if (call == "check b") throw NonRetryableError("disk full");
  };
  const RunResult first_result = run_scripted_job();
  ASSERT_EQ(first_result.status, Status::kFailed);

  std::string step_data;
  job.on_step = [&](const std::string&, WorkUnit& unit, JobContext&) {
    step_data += unit.step_data;
  };
  const RunResult second_result = run_scripted_job();

  EXPECT_EQ(second_result.status, Status::kDone);
  EXPECT_EQ(second_result.job_id, first_result.job_id);
  EXPECT_EQ(step_data, "staged rows");
  EXPECT_THAT(job.get_calls(), ElementsAre("plan", "copy a", "check a", "copy b", "check b",
                                           "check b", "plan", "copy c", "check c"));
  EXPECT_EQ(job.planner_states.back().cursor, "+");
  EXPECT_EQ(job.planner_states.back().done_unit_count, 2U);
}

TEST_F(JobRunnerTest, ReplanningJobDiscardsOpenUnitsOnResume) {
  job.descriptor.replans_on_resume = true;
  add_batch("ab", NextPlan::kAfterAllUnitsEnd);
  add_batch("c");
  inject_failure<NonRetryableError>("check b", 1);
  ASSERT_EQ(run_scripted_job().status, Status::kFailed);

  const RunResult result = run_scripted_job();

  EXPECT_EQ(result.status, Status::kDone);
  EXPECT_THAT(job.get_calls("check"), ElementsAre("check a", "check b", "check c"));
  EXPECT_EQ(result.totals.unit_count, 2U);
}

TEST_F(JobRunnerTest, ObsoleteUnitsAreReportedOnlyToNextPlanCall) {
  add_batch("ab", NextPlan::kAfterAllUnitsEnd);
  add_batch("c", NextPlan::kAfterAllUnitsEnd);
  inject_failure<ObsoleteUnitError>("copy a", 1);

  EXPECT_EQ(run_scripted_job().totals.unit_count, 2U);

  ASSERT_THAT(job.planner_states, SizeIs(3));
  EXPECT_EQ(job.planner_states[1].obsolete_unit_count, 1U);
  EXPECT_EQ(job.planner_states[1].done_unit_count, 1U);
  EXPECT_EQ(job.planner_states[2].obsolete_unit_count, 0U);
}

TEST_F(JobRunnerTest, PlanningOverlapsExecutionUntilBarrier) {
  add_batch("a", NextPlan::kWhenQueueIsLow);
  add_batch("b", NextPlan::kAfterAllUnitsEnd);
  add_batch("c");
  job.on_step = [&](auto&&...) {
    EXPECT_TRUE(wait_for_condition([&] { return job.get_calls("plan").size() >= 2; }));
  };

  EXPECT_EQ(run_scripted_job().totals.done_unit_count, 3U);

  ASSERT_THAT(job.planner_states, SizeIs(3));
  EXPECT_EQ(job.planner_states[1].done_unit_count, 0U);
  EXPECT_EQ(job.planner_states[2].done_unit_count, 2U);
}

TEST_F(JobRunnerTest, CommitsAreSerializedAndLimitedToMaxCommitUnits) {
  add_batch("abcdefghij");
  set_commit_limits(3, 1000);
  options.limits_update.worker_count = 4;
  std::atomic<int> active_commit_count = 0;
  job.on_commit = [&](const WorkUnit& unit) {
    EXPECT_EQ(++active_commit_count, 1);
    EXPECT_EQ(unit.last_step, "check");
    sleep_for(1ms);
    --active_commit_count;
    return true;
  };

  EXPECT_EQ(run_scripted_job().totals.done_unit_count, 10U);

  std::string committed_labels;
  for (const std::string& call : job.get_calls("commit")) {
    EXPECT_THAT(split_string(call, ' ').back(), SizeIs(testing::Le(3)));
    committed_labels += split_string(call, ' ').back();
  }
  std::ranges::sort(committed_labels);
  EXPECT_EQ(committed_labels, "abcdefghij");
}

TEST_F(JobRunnerTest, CommitsAreLimitedToMaxCommitSize) {
  add_batch("abcde");
  set_commit_limits(100, 20);

  run_scripted_job();

  EXPECT_THAT(job.get_calls("commit"), ElementsAre("commit ab", "commit cd", "commit e"));
}

TEST_F(JobRunnerTest, UnitOmittedFromCommitResultBecomesObsolete) {
  add_batch("ab", NextPlan::kAfterAllUnitsEnd);
  set_commit_limits(2, 1000);
  job.on_commit = [](const WorkUnit& unit) { return unit.label == "b"; };

  EXPECT_EQ(run_scripted_job().totals.done_unit_count, 1U);
  EXPECT_EQ(job.planner_states.back().obsolete_unit_count, 1U);
}

TEST_F(JobRunnerTest, ConcurrencyEqualsWorkerCount) {
  add_batch("abcdefghi");
  options.limits_update.worker_count = 3;
  std::atomic<int> running_count = 0;
  job.on_step = [&](auto&&...) {
    EXPECT_LE(++running_count, 3);
    EXPECT_TRUE(wait_for_condition([&] { return job.get_calls("copy").size() >= 3; }));
    sleep_for(2ms);
    --running_count;
  };

  EXPECT_EQ(run_scripted_job().totals.done_unit_count, 9U);
}

TEST_F(JobRunnerTest, PausedJobStartsNoUnitsUntilResumed) {
  add_batch("ab");
  auto is_paused = [&] {
    return describe_job(*journal, journal->get_job(kFirstJobId))["status"] ==
           "paused by the operator";
  };
  job.on_step = [&](const std::string& call, WorkUnit&, JobContext&) {
    if (call != "check a") return;
    journal->set_control_request(kFirstJobId, ControlRequest::kPause);
    EXPECT_TRUE(wait_for_condition(is_paused));
  };
  auto result = start_job();

  EXPECT_TRUE(
      wait_for_condition([&] { return journal->get_totals(kFirstJobId).done_unit_count == 1; }));
  EXPECT_EQ(result.wait_for(150ms), std::future_status::timeout);
  EXPECT_THAT(job.get_calls("copy"), ElementsAre("copy a"));
  journal->set_control_request(kFirstJobId, ControlRequest::kRun);

  EXPECT_EQ(result.get().totals.done_unit_count, 2U);
}

TEST_F(JobRunnerTest, AbortCancelsRunningStepAndRetainsCompletedUnits) {
  add_batch("abc");
  job.on_step = [&](const std::string& call, WorkUnit&, JobContext& context) {
    if (call != "copy b") return;
    journal->set_control_request(kFirstJobId, ControlRequest::kAbort);
    block_until_stopped(context);
  };

  const RunResult result = run_scripted_job();

  EXPECT_EQ(result.status, Status::kAborted);
  EXPECT_EQ(result.totals.done_unit_count, 1U);
  EXPECT_THAT(job.close_reasons, ElementsAre(CloseReason::kAborted));
  EXPECT_EQ(journal->get_job(result.job_id).state, JobState::kAborted);
}

TEST_F(JobRunnerTest, AbortingStoppedJobClosesItWithoutRunningUnits) {
  add_batch("a");
  inject_failure<NonRetryableError>("copy a", 1);
  run_scripted_job();

  options.should_abort = true;

  EXPECT_EQ(run_scripted_job().status, Status::kAborted);
  EXPECT_THAT(job.get_calls(), ElementsAre("plan", "copy a"));
  EXPECT_THAT(job.close_reasons, ElementsAre(CloseReason::kSuspended, CloseReason::kAborted));
}

TEST_F(JobRunnerTest, InterruptedJobCanBeResumed) {
  add_batch("a");
  std::stop_source interrupt_source;
  options.interrupt_token = interrupt_source.get_token();
  job.on_step = [&](const std::string& call, WorkUnit&, JobContext& context) {
    if (call == "check a" && interrupt_source.request_stop()) block_until_stopped(context);
  };
  EXPECT_EQ(run_scripted_job().status, Status::kInterrupted);

  options.interrupt_token = {};

  EXPECT_EQ(run_scripted_job().status, Status::kDone);
  EXPECT_THAT(job.get_calls("c"), ElementsAre("copy a", "check a", "check a"));
  EXPECT_THAT(job.close_reasons, ElementsAre(CloseReason::kSuspended, CloseReason::kDone));
}

TEST_F(JobRunnerTest, UnitsStartOnlyAfterLoadReturnsToNormal) {
  add_batch("a");
  std::atomic<int> sample_count = 0;
  job.on_get_load_status = [&] {
    return ++sample_count == 1 ? LoadStatus{LoadStatus::Level::kPause, "lag"} : LoadStatus();
  };
  job.on_step = [&](auto&&...) { EXPECT_GE(sample_count, 2); };

  EXPECT_EQ(run_scripted_job().totals.done_unit_count, 1U);
}

TEST_F(JobRunnerTest, FailsWhenServerIsUnreachableBeyondStallTimeout) {
  add_batch("a");
  options.stall_timeout = 50ms;
  job.on_get_load_status = []() -> LoadStatus { throw RetryableError("node 2 is down"); };

  const RunResult result = run_scripted_job();

  EXPECT_EQ(result.status, Status::kFailed);
  EXPECT_THAT(result.error_message,
              testing::AllOf(HasSubstr("timed out after"), HasSubstr("node 2 is down")));
  EXPECT_THAT(job.get_calls("copy"), IsEmpty());
}

TEST_F(JobRunnerTest, RenewsLocksBeforeOpenAndPeriodicallyWhileStepRuns) {
  add_batch("a");
  std::atomic<int> renewal_count = 0;
  job.on_renew_locks = [&] { ++renewal_count; };
  job.on_open = [&] { EXPECT_GE(renewal_count, 1); };
  job.on_step = [&](auto&&...) {
    EXPECT_TRUE(wait_for_condition([&] { return renewal_count >= 3; }));
  };

  EXPECT_EQ(run_scripted_job().status, Status::kDone);
}

TEST_F(JobRunnerTest, ExceptionFromRenewLocksPausesJobUntilRenewalSucceeds) {
  add_batch("a");
  std::atomic<bool> should_fail = true;
  job.on_renew_locks = [&] {
    if (should_fail) throw NonRetryableError("lock renewal failed");
  };
  job.on_step = [&](auto&&...) { EXPECT_FALSE(should_fail); };
  std::promise<std::string> wait_reason;
  options.on_wait = [&](JobId, const std::string& reason) {
    if (!reason.empty()) wait_reason.set_value(reason);
  };
  auto wait_reason_future = wait_reason.get_future();
  auto result = start_job();

  const bool has_paused = wait_reason_future.wait_for(20s) == std::future_status::ready;
  EXPECT_THAT(job.get_calls("copy"), IsEmpty());
  should_fail = false;

  EXPECT_EQ(result.get().totals.done_unit_count, 1U);
  ASSERT_TRUE(has_paused);
  EXPECT_EQ(wait_reason_future.get(), "waiting: lock renewal failed");
}

TEST_F(JobRunnerTest, PreconditionErrorBeforeFirstUnitDeletesJob) {
  job.on_open = [] { throw PreconditionError("unsupported table"); };

  EXPECT_EQ(get_exception_message<PreconditionError>([&] { run_scripted_job(); }),
            "unsupported table");
  EXPECT_THAT(journal->list_jobs(), IsEmpty());
  EXPECT_THAT(job.close_reasons, ElementsAre(CloseReason::kSuspended));
}

TEST_F(JobRunnerTest, PreconditionErrorAfterCompletedUnitLeavesJobResumable) {
  add_batch("ab");
  inject_failure<PreconditionError>("copy b", 1);

  EXPECT_EQ(run_scripted_job().status, Status::kFailed);
  EXPECT_EQ(journal->get_job(kFirstJobId).state, JobState::kUnfinished);
}

}  // namespace
}  // namespace shunt::job
