#pragma once

#include <chrono>
#include <functional>
#include <stop_token>

namespace shunt {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

// Sleeps for `duration`. Returns false if `stop_token` is triggered, which ends the sleep early.
bool sleep_for(Clock::duration duration, const std::stop_token& stop_token = {});

// Polls `condition` with exponential backoff until it returns true. Returns false if `timeout`
// expires or `stop_token` is triggered first.
bool wait_until(const std::function<bool()>& condition, Clock::duration timeout,
                const std::stop_token& stop_token = {});

}  // namespace shunt
