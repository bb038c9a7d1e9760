#include "ui/http_handler.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "unit/temp_directory.h"

namespace shunt::ui {
namespace {

class HttpHandlerTest : public testing::Test {
 protected:
  TempDirectory temp_directory;
  std::unique_ptr<job::Journal> journal = job::open_journal(temp_directory.get_path("journal.db"));
  HttpServerRequest request{.method = "GET", .path = "/api/jobs", .has_loopback_host = true};
};

TEST_F(HttpHandlerTest, NonLoopbackServerRequiresTokenDespiteLoopbackHostHeader) {
  const HttpHandlerOptions options{.token = "token", .is_loopback_server = false};
  EXPECT_EQ(handle_request(request, *journal, options).status_code, 401);
  request.authorization = "Bearer token";
  EXPECT_EQ(handle_request(request, *journal, options).status_code, 200);
}

TEST_F(HttpHandlerTest, ListsNewestHundredJobsAndAllUnfinishedJobs) {
  journal->acquire_job({.job_key = "old"}, {});
  for (int i = 0; i < 101; ++i)
    journal->set_state(journal->acquire_job({.job_key = "nightly"}, {}), job::JobState::kDone);

  const auto jobs = nlohmann::json::parse(
      handle_request(request, *journal, {.token = "token", .is_loopback_server = true})
          .body)["jobs"];

  ASSERT_EQ(jobs.size(), 101U);
  EXPECT_EQ(jobs.front()["job"], 102);
  EXPECT_EQ(jobs.back()["subject"], "old");
}

}  // namespace
}  // namespace shunt::ui
