#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace shunt {

struct SubprocessOptions {
  std::string display_name;  // Identifies the subprocess in error messages.
  std::vector<std::string> arguments;
  std::vector<std::string> environment;  // NAME=VALUE entries added to the inherited environment.
};

// Quotes `text` so that a POSIX shell parses it as exactly one argument, whatever bytes it
// contains.
std::string quote_shell_argument(std::string_view text);

// Runs a subprocess with `input` as its stdin and discards its stdout. Throws RetryableError if it
// runs longer than `timeout`, or if it fails; the message then includes the tail of its stderr.
void run_subprocess(const SubprocessOptions& options, std::string_view input,
                    std::chrono::seconds timeout);

// Runs the pipeline `producer | consumer`. `on_progress` receives the byte count of each transfer,
// and 0 several times per second while the pipe is idle. It may block to throttle the transfer, or
// throw to kill both subprocesses. Throws RetryableError if no bytes are transferred for five
// minutes, or if either subprocess fails; the message then includes the tail of its stderr.
void run_pipeline(const SubprocessOptions& producer, const SubprocessOptions& consumer,
                  const std::function<void(uint64_t)>& on_progress);

}  // namespace shunt
