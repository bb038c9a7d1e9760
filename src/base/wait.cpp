#include "base/wait.h"

#include <condition_variable>
#include <mutex>

namespace shunt {

bool sleep_for(Clock::duration duration, const std::stop_token& stop_token) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop_token, duration, [] { return false; });
  return !stop_token.stop_requested();
}

bool wait_until(const std::function<bool()>& condition, Clock::duration timeout,
                const std::stop_token& stop_token) {
  auto deadline = Clock::now() + timeout;
  for (milliseconds poll_interval(10); !condition();
       poll_interval = std::min(poll_interval * 3 / 2, milliseconds(500))) {
    if (Clock::now() >= deadline || !sleep_for(poll_interval, stop_token)) return false;
  }
  return true;
}

}  // namespace shunt
