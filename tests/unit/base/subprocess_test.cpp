#include "base/subprocess.h"

#include <gmock/gmock.h>

#include <csignal>

#include "base/error.h"
#include "unit/exception_message.h"
#include "unit/temp_directory.h"

namespace shunt {
namespace {

using namespace std::chrono_literals;

TEST(Subprocess, IsKilledWhenTimeoutExpires) {
  const SubprocessOptions sleep_options{"sleeper", {"/bin/sh", "-c", "sleep 600"}};
  EXPECT_EQ(get_exception_message<RetryableError>([&] { run_subprocess(sleep_options, "", 0s); }),
            "sleeper timed out after 0 s and was killed");
}

class PipelineTest : public testing::Test {
 protected:
  // SIGPIPE is ignored, as it is in the shunt executable.
  PipelineTest() { std::signal(SIGPIPE, SIG_IGN); }

  static SubprocessOptions make_shell_options(const std::string& display_name,
                                              const std::string& script) {
    return {display_name, {"/bin/sh", "-c", script}};
  }
  void run_shell_pipeline(const std::string& producer_script, const std::string& consumer_script) {
    run_pipeline(make_shell_options("sender", producer_script),
                 make_shell_options("receiver", consumer_script),
                 [&](uint64_t byte_count) { transferred_bytes += byte_count; });
  }

  TempDirectory temp_directory;
  std::string save_script = "cat > " + quote_shell_argument(temp_directory.get_path("out"));
  uint64_t transferred_bytes = 0;
};

TEST_F(PipelineTest, QuotedArgumentsRoundTripThroughShell) {
  const std::vector<std::string> arguments = {"",  "a b", "it's", "$HOME", "`x`", "a\nb",
                                              "*", "~",   "\\",   "\";",   "#"};
  run_shell_pipeline("printf '%s|' " + join_strings(arguments, " ", quote_shell_argument),
                     save_script);

  EXPECT_EQ(temp_directory.read_file("out"), join_strings(arguments, "|") + "|");
  EXPECT_EQ(quote_shell_argument("ann@db-1:/data/x.bin"), "ann@db-1:/data/x.bin");
}

TEST_F(PipelineTest, TransfersAndCountsAllBytes) {
  run_shell_pipeline("head -c 3000000 /dev/zero", save_script);

  EXPECT_EQ(transferred_bytes, 3'000'000U);
  EXPECT_EQ(temp_directory.read_file("out").size(), 3'000'000U);
}

TEST_F(PipelineTest, ErrorIncludesStderrOfFailedSubprocess) {
  EXPECT_EQ(get_exception_message<RetryableError>(
                [&] { run_shell_pipeline("echo no such part >&2; exit 3", save_script); }),
            "sender failed: no such part");
  EXPECT_THAT(get_exception_message<RetryableError>(
                  [&] { run_shell_pipeline("yes", "echo disk full >&2; exit 1"); }),
              testing::StartsWith("receiver failed: disk full"));
}

TEST_F(PipelineTest, ExceptionFromProgressCallbackKillsIdleSubprocesses) {
  EXPECT_THROW(run_pipeline(make_shell_options("sender", "sleep 600"),
                            make_shell_options("receiver", "sleep 600"),
                            [](uint64_t) { throw CancelledError(); }),
               CancelledError);
}

}  // namespace
}  // namespace shunt
