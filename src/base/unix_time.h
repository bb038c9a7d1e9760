#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <string>

namespace shunt {

// Returns the current time in milliseconds since the Unix epoch.
inline int64_t get_unix_time_ms() {
  const auto time_since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(time_since_epoch).count();
}

// Returns the current time in the local time zone, as "YYYY-MM-DD hh:mm:ss".
inline std::string format_local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm local_time{};
  std::array<char, 32> buffer{};
  return {buffer.data(),
          std::strftime(buffer.data(), buffer.size(), "%F %T", localtime_r(&now, &local_time))};
}

}  // namespace shunt
