#include "job/engine/status_reporter.h"

#include <gmock/gmock.h>

#include "fakes/scripted_job.h"
#include "job/engine/job_admin.h"
#include "job/engine/job_runner.h"
#include "job/journal/sqlite_connection.h"
#include "unit/temp_directory.h"

namespace shunt::job {
namespace {

class JobStatusTest : public testing::Test {
 protected:
  nlohmann::json get_description() { return describe_job_in_detail(*journal, journal->get_job(1)); }
  std::string get_state_and_status() {
    return get_description()["state"].get<std::string>() + ": " +
           get_description()["status"].get<std::string>();
  }
  RunResult run_scripted_job() {
    return run_job(job, *open_journal(journal_path),
                   {.limits_update = {.worker_count = 1},
                    .max_retries = 0,
                    .progress_style = ProgressPrinter::Style::kSilent});
  }

  TempDirectory temp_directory;
  std::string journal_path = temp_directory.get_path("journal.db");
  std::unique_ptr<Journal> journal = open_journal(journal_path);
  ScriptedJob job;
};

TEST_F(JobStatusTest, ResumedJobRetainsInitialShardSizesAndPreviousError) {
  std::atomic<uint64_t> moved_size = 0;
  bool should_fail = true;
  job.batches = {{ScriptedJob::make_units("ab")}};
  job.on_get_shard_sizes = [&] { return std::vector<ShardSize>{{"t", "1", 20 - moved_size, 0}}; };
  job.on_step = [&](const std::string& call, WorkUnit&, JobContext&) {
    if (call == "copy b" && should_fail) throw NonRetryableError("disk full");
    if (call.starts_with("check")) moved_size += 10;
  };

  ASSERT_EQ(run_scripted_job().status, RunResult::Status::kFailed);
  EXPECT_EQ(get_description()["shards"][0]["now"], 10);
  should_fail = false;
  ASSERT_EQ(run_scripted_job().status, RunResult::Status::kDone);

  EXPECT_EQ(get_description()["shards"].dump(),
            R"([{"before":20,"now":0,"planned":0,"shard":"1","table":"t"}])");
  EXPECT_EQ(get_description()["notes"][0]["text"], "disk full");
}

TEST_F(JobStatusTest, ErrorFromGetShardSizesDoesNotFailJob) {
  job.batches = {{ScriptedJob::make_units("a")}};
  job.on_get_shard_sizes = []() -> std::vector<ShardSize> {
    throw RetryableError("connection timed out");
  };

  EXPECT_EQ(run_scripted_job().status, RunResult::Status::kDone);
}

TEST_F(JobStatusTest, LongRunHasEvenlySampledHistoryAndBoundedLog) {
  constexpr int64_t kDurationSeconds = 2400;
  StatusReporter status_reporter(*journal, journal->acquire_job(job.get_descriptor(), {}));
  for (int64_t second = 0; second <= kDurationSeconds; ++second) {
    if (second % 24 == 0) status_reporter.append_log(std::to_string(second));
    status_reporter.publish_status({.done_size = static_cast<uint64_t>(7 * second)}, 1000 * second);
  }

  const nlohmann::json intervals = get_description()["throughput"];
  EXPECT_EQ(intervals.size(), kDurationSeconds / 16);
  for (const nlohmann::json& interval : intervals) EXPECT_EQ(interval["rate"], 7);
  EXPECT_EQ(get_description()["notes"].size(), StatusReporter::kMaxLogEntries);
  EXPECT_EQ(get_description()["notes"].back()["text"], "2400");
}

TEST_F(JobStatusTest, ThrottleLogEntriesDoNotEvictErrors) {
  StatusReporter status_reporter(*journal, journal->acquire_job(job.get_descriptor(), {}));
  status_reporter.append_log("disk full");
  for (int lag = 0; lag < 100; ++lag)
    status_reporter.append_log(std::to_string(lag), StatusReporter::LogCategory::kThrottle);
  status_reporter.publish_status({});

  EXPECT_EQ(get_description()["notes"].front()["text"], "disk full");
  EXPECT_EQ(get_description()["notes"].back()["text"], "99");
}

TEST_F(JobStatusTest, RemainingTimeIsNullWhenSnapshotIsStale) {
  const JobId job_id = journal->acquire_job(job.get_descriptor(), {});
  journal->append_batch(job_id, {ScriptedJob::make_units("ab")});
  StatusReporter status_reporter(*journal, job_id);
  const ProgressSnapshot snapshot{.in_flight_size = 5, .unplanned_size = 85, .rate = 4};

  status_reporter.publish_status(snapshot);
  EXPECT_EQ(get_description()["amount"], 105);
  EXPECT_EQ(get_description()["seconds_left"], 25);

  status_reporter.publish_status(snapshot, get_unix_time_ms() - 120'000);
  EXPECT_EQ(get_description()["seconds_left"], nullptr);
  EXPECT_EQ(get_description()["status"],
            "the job's process has not reported progress for over a minute");
}

TEST_F(JobStatusTest, ReportsThrottleReasonOnlyWhileOwnerIsAlive) {
  auto owner_journal = open_journal(journal_path);
  const JobId job_id = owner_journal->acquire_job(job.get_descriptor(), {});
  owner_journal->append_batch(job_id, {ScriptedJob::make_units("a")});
  owner_journal->claim_unit(job_id);
  StatusReporter(*owner_journal, job_id).publish_status({.throttle_reason = "throttled: lag"});
  EXPECT_EQ(get_state_and_status(), "running: throttled: lag");

  owner_journal.reset();
  EXPECT_EQ(get_state_and_status(), "stopped: the job's process exited without cleaning up");
  EXPECT_EQ(get_description()["open_units"][0]["state"], "stopped");
  journal->set_control_request(job_id, ControlRequest::kAbort);
  EXPECT_EQ(get_state_and_status(), "stopped: an abort was requested but has not completed");
}

TEST_F(JobStatusTest, DistinguishesStoppedFailedAndAbortedStates) {
  job.on_open = [] { throw CancelledError(); };
  run_scripted_job();
  EXPECT_EQ(get_state_and_status(), "stopped: ");

  job.on_open = [] { throw NonRetryableError("disk full"); };
  run_scripted_job();
  EXPECT_EQ(get_state_and_status(), "failed: disk full");

  job.on_open = [&] { EXPECT_EQ(get_state_and_status(), "aborting: "); };
  run_job(job, *open_journal(journal_path),
          {.progress_style = ProgressPrinter::Style::kSilent, .should_abort = true});
  EXPECT_EQ(get_state_and_status(), "aborted: ");
}

TEST_F(JobStatusTest, JournalErrorIsReportedAsFailedState) {
  job.batches = {{ScriptedJob::make_units("a")}};
  job.on_step = [&](const std::string&, WorkUnit&, JobContext& context) {
    SqliteConnection(journal_path)
        .execute_sql(
            "CREATE TRIGGER broken BEFORE INSERT ON posts BEGIN SELECT RAISE(FAIL, 'disk full'); "
            "END");
    sleep_for(std::chrono::seconds(20), context.get_stop_token());
    SqliteConnection(journal_path).execute_sql("DROP TRIGGER broken");
    throw CancelledError();
  };

  EXPECT_EQ(run_scripted_job().status, RunResult::Status::kFailed);
  EXPECT_EQ(get_state_and_status(), "failed: journal " + journal_path + ": disk full");
}

}  // namespace
}  // namespace shunt::job
