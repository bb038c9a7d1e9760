#pragma once

#include <csignal>
#include <thread>

#include "cli/parser/command.h"

namespace shunt::cli {

// Handles SIGINT and SIGTERM. The first signal requests cancellation at a safe point through
// get_stop_token(). The second terminates the process, which is as recoverable as a crash. Must be
// constructed before any other thread starts, so that all threads inherit its signal mask.
class SignalHandler {
 public:
  SignalHandler() {
    sigemptyset(&signal_set_);
    sigaddset(&signal_set_, SIGINT);
    sigaddset(&signal_set_, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signal_set_, nullptr);
    signal_thread_ = std::jthread([this](const std::stop_token& shutdown_token) {
      for (int signal_number = 0;
           sigwait(&signal_set_, &signal_number) == 0 && !shutdown_token.stop_requested();) {
        if (!stop_source_.request_stop()) _exit(kExitFailure);
      }
    });
  }
  ~SignalHandler() {
    signal_thread_.request_stop();
    pthread_kill(signal_thread_.native_handle(), SIGINT);
  }
  std::stop_token get_stop_token() const { return stop_source_.get_token(); }

 private:
  sigset_t signal_set_{};
  std::stop_source stop_source_;
  std::jthread signal_thread_;
};

}  // namespace shunt::cli
