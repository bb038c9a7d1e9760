#include "job/journal/journal.h"

#include <gmock/gmock.h>

#include "base/strings.h"
#include "job/journal/redis_script.h"
#include "unit/exception_message.h"
#include "unit/temp_directory.h"

namespace shunt::job {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

// Contract tests for both journal backends. The parameter is the URL of a Redis server, whose
// database each test flushes, or "" for SQLite.
class AnyJournal : public testing::TestWithParam<std::string> {
 protected:
  std::string prepare_empty_location() const {
    if (GetParam().empty()) return temp_directory.get_path("journal.db");
    RedisScript(Url::parse(GetParam()), "return redis.call('FLUSHDB')").run_script({});
    return GetParam();
  }
  // Opens a separate Journal object, which simulates another process.
  std::unique_ptr<Journal> open_connection() const {
    return open_journal(location, {.lease_ttl = 2s});
  }
  WorkUnit claim_unit() { return journal->claim_unit(job_id).value(); }

  void restart_owner() {
    journal.reset();
    journal = open_connection();
    ASSERT_EQ(journal->acquire_job(descriptor, {}), job_id);
  }

  TempDirectory temp_directory;
  std::string location = prepare_empty_location();
  JobDescriptor descriptor{
      .kind = "reindex", .job_key = "db.events", .size_unit = "bytes", .is_shared = true};
  std::unique_ptr<Journal> journal = open_connection();
  JobId job_id = journal->acquire_job(descriptor, {"/srv", {"shunt", "", "two words"}});
};

// tests/e2e/reindex/test_journal.py starts a Redis server and sets SHUNT_LAB_SCRATCH_REDIS to its
// URL.
std::vector<std::string> get_test_redis_urls() {
  const char* url = std::getenv("SHUNT_LAB_SCRATCH_REDIS");
  return url == nullptr ? std::vector<std::string>() : std::vector<std::string>{url};
}

INSTANTIATE_TEST_SUITE_P(Sqlite, AnyJournal, testing::Values(""));
INSTANTIATE_TEST_SUITE_P(Redis, AnyJournal, testing::ValuesIn(get_test_redis_urls()));

TEST_P(AnyJournal, AnotherProcessReadsJobRecordAndLimits) {
  journal->update_limits(job_id,
                         {.worker_count = 7, .time_window = TimeWindow::parse("22:00-06:00")});
  journal->update_limits(job_id, {.rate_limit = 500});

  const JobRecord job_record = open_connection()->get_job(job_id);

  EXPECT_EQ(job_record.job_key, "db.events");
  EXPECT_EQ(job_record.invocation.working_directory, "/srv");
  EXPECT_THAT(job_record.invocation.arguments, ElementsAre("shunt", "", "two words"));
  EXPECT_EQ(job_record.limits.worker_count, 7);
  EXPECT_EQ(job_record.limits.rate_limit, 500U);
  EXPECT_EQ(job_record.limits.time_window.to_string(), "22:00-06:00");
}

TEST_P(AnyJournal, JobCannotBeAcquiredWhileOwnerIsAlive) {
  auto other_journal = open_connection();
  EXPECT_TRUE(other_journal->get_job(job_id).has_live_owner);
  EXPECT_THAT(
      get_exception_message<PreconditionError>([&] { other_journal->acquire_job(descriptor, {}); }),
      HasSubstr("as job 1"));

  journal.reset();

  EXPECT_FALSE(other_journal->get_job(job_id).has_live_owner);
  EXPECT_EQ(other_journal->acquire_job(descriptor, {}), job_id);
  EXPECT_EQ(other_journal->get_job(job_id).run_count, 2);
}

TEST_P(AnyJournal, CreatesNewJobIfKeyDiffersOrPreviousJobFinished) {
  EXPECT_EQ(journal->acquire_job({"rebalance", "db.other", "bytes"}, {}), job_id + 1);
  journal->set_state(job_id, JobState::kDone);
  EXPECT_EQ(journal->acquire_job(descriptor, {}), job_id + 2);
  EXPECT_THAT(get_exception_message<PreconditionError>([&] { journal->get_job(9); }),
              HasSubstr("no job 9"));
}

TEST_P(AnyJournal, IgnoresUpdateWithStaleLease) {
  journal->append_batch(job_id, {{{"a", "", 10}}});
  const WorkUnit stale_unit = claim_unit();
  journal->update_unit(stale_unit, UnitState::kQueued);
  const WorkUnit current_unit = claim_unit();

  journal->update_unit(stale_unit, UnitState::kDone);
  EXPECT_EQ(journal->get_totals(job_id).done_unit_count, 0U);

  journal->update_unit(current_unit, UnitState::kDone);
  EXPECT_EQ(journal->get_totals(job_id).done_unit_count, 1U);
}

TEST_P(AnyJournal, TotalsCountDoneUnitOnceAndExcludeObsoleteUnits) {
  journal->append_batch(job_id, {{{"a", "", 1}, {"b", "", 20}, {"c", "", 300}}});
  const WorkUnit first_unit = claim_unit();
  journal->update_unit(first_unit, UnitState::kDone);
  journal->update_unit(first_unit, UnitState::kDone);
  journal->update_unit(claim_unit(), UnitState::kObsolete);

  EXPECT_THAT(journal->get_totals(job_id), testing::FieldsAre(2, 1, 301, 1));
}

TEST_P(AnyJournal, DelayedUnitCannotBeClaimedAndRetainsLastError) {
  journal->append_batch(job_id, {{{"a"}, {"b"}}});
  journal->update_unit(claim_unit(), UnitState::kQueued, "timed out", 1h);
  journal->update_unit(claim_unit(), UnitState::kDone);

  EXPECT_FALSE(journal->claim_unit(job_id).has_value());
  EXPECT_THAT(journal->list_open_units(job_id, 10),
              ElementsAre(testing::Field(&UnitRecord::last_error, "timed out")));
}

TEST_P(AnyJournal, PayloadAndCursorAreBinarySafe) {
  const std::string bytes("a\0\xff'", 4);
  journal->append_batch(job_id, {{{"a", bytes}}, bytes});

  EXPECT_EQ(claim_unit().payload, bytes);
  EXPECT_EQ(journal->get_job(job_id).cursor, bytes);
}

TEST_P(AnyJournal, ClaimsUnitsInFifoOrderWithRequeuedUnitLast) {
  journal->append_batch(job_id, {{{"a"}, {"b"}}});
  journal->append_batch(job_id, {{{"c"}}});
  const WorkUnit first_unit = claim_unit();
  sleep_for(5ms);
  journal->update_unit(first_unit, UnitState::kQueued, "failed");

  EXPECT_THAT(
      (std::vector{first_unit.label, claim_unit().label, claim_unit().label, claim_unit().label}),
      ElementsAre("a", "b", "c", "a"));
}

TEST_P(AnyJournal, UnitOfDeadOwnerResumesAfterLastCompletedStep) {
  journal->append_batch(job_id, {{{"a"}}, "cursor"});
  WorkUnit unit = claim_unit();
  unit.last_step = "copy";
  unit.step_data = "7 rows";
  journal->update_unit(unit, UnitState::kRunning);

  restart_owner();

  const WorkUnit reclaimed_unit = claim_unit();
  EXPECT_EQ(reclaimed_unit.last_step, "copy");
  EXPECT_EQ(reclaimed_unit.step_data, "7 rows");
  EXPECT_GT(reclaimed_unit.lease_epoch, unit.lease_epoch);
  EXPECT_FALSE(journal->update_unit(unit, UnitState::kDone));
  EXPECT_EQ(journal->get_job(job_id).cursor, "cursor");
}

TEST_P(AnyJournal, ReplanningJobRetainsOnlyDoneUnits) {
  journal->append_batch(job_id, {{{"a", "", 1}, {"b", "", 20}, {"c", "", 300}}});
  journal->update_unit(claim_unit(), UnitState::kDone);
  claim_unit();

  descriptor.replans_on_resume = true;
  restart_owner();

  EXPECT_FALSE(journal->claim_unit(job_id).has_value());
  EXPECT_THAT(journal->get_totals(job_id), testing::FieldsAre(1, 1, 1, 1));
}

TEST_P(AnyJournal, VisitsEachDoneUnitOnceWithStepData) {
  constexpr int kUnitCount = 520;  // This exceeds the Redis journal's kPageSize of 500.
  journal->append_batch(job_id, {std::vector<WorkUnit>(kUnitCount + 1)});
  for (int i = 1; i <= kUnitCount; ++i) {
    WorkUnit unit = claim_unit();
    unit.step_data = std::to_string(i);
    journal->update_unit(unit, UnitState::kDone);
  }

  int sum = 0;
  journal->for_each_done_unit(job_id,
                              [&](const WorkUnit& unit) { sum += std::stoi(unit.step_data); });
  EXPECT_EQ(sum, kUnitCount * (kUnitCount + 1) / 2);
}

TEST_P(AnyJournal, ControlRequestIsVisibleToOwnerAndResetOnRestart) {
  open_connection()->set_control_request(job_id, ControlRequest::kPause);
  journal->set_status(job_id, "paused");
  EXPECT_EQ(journal->get_job(job_id).control_request, ControlRequest::kPause);
  EXPECT_EQ(open_connection()->get_job(job_id).status_message, "paused");

  restart_owner();

  EXPECT_EQ(journal->get_job(job_id).control_request, ControlRequest::kRun);
  EXPECT_EQ(journal->get_job(job_id).status_message, "");
}

TEST_P(AnyJournal, TopicIsOverwrittenByPublishAndPersistsAcrossRestart) {
  journal->publish_topic(job_id, "status", "first");
  journal->publish_topic(job_id, "status", "second");

  restart_owner();

  EXPECT_EQ(journal->read_topic(job_id, "status"), "second");
  EXPECT_EQ(journal->read_topic(job_id, "other"), "");
  EXPECT_EQ(journal->get_job(job_id).status_message, "");
}

TEST_P(AnyJournal, ListRecentJobsReturnsNewestAndUnfinishedJobs) {
  for (int i = 0; i < 3; ++i)
    journal->set_state(journal->acquire_job({"dml"}, {}), JobState::kDone);
  journal->acquire_job({"dml"}, {});

  auto format_job_ids = [](const std::vector<JobRecord>& jobs) {
    return join_strings(jobs, " ",
                        [](const JobRecord& job_record) { return std::to_string(job_record.id); });
  };
  EXPECT_EQ(format_job_ids(journal->list_recent_jobs(2)), "1 4 5");
  EXPECT_EQ(format_job_ids(journal->list_jobs()), "1 2 3 4 5");
}

TEST_P(AnyJournal, DeletedJobIsNotListed) {
  journal->append_batch(job_id, {{{"a"}}});
  journal->delete_job(job_id);
  EXPECT_THAT(open_connection()->list_jobs(), testing::IsEmpty());
}

}  // namespace
}  // namespace shunt::job
