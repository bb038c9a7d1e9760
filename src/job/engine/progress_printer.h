#pragma once

#include <deque>
#include <mutex>
#include <string>

#include "job/journal/journal.h"

namespace shunt::job {

// Formats `size` according to `size_unit`, such as "1.5 GiB" or "2,000 rows".
std::string format_size(uint64_t size, const std::string& size_unit);

// Prints a job's progress and log messages to stderr. Style::kHuman prints a progress bar on a
// terminal and one line every 10 seconds otherwise; Style::kJson prints JSON lines. Thread-safe.
class ProgressPrinter {
 public:
  enum class Style { kHuman, kJson, kSilent };

  using LogCallback = std::function<void(const std::string&)>;

  // `on_log` is called with each message passed to log_message(), regardless of `style`.
  ProgressPrinter(Style style, std::string size_unit, LogCallback on_log = {});
  ~ProgressPrinter();

  // Records a progress sample and prints it if output is due. `in_flight_size` is the size
  // processed by units that have not completed. Returns the mean rate over the last 30 seconds.
  double update_progress(const JobTotals& totals, uint64_t in_flight_size,
                         const std::string& status_message);
  void log_message(const std::string& message);
  // Prints `message` without passing it to `on_log`.
  void print_message(const std::string& message);

 private:
  void print_progress(const JobTotals& totals, uint64_t processed_size, double rate,
                      const std::string& status_message);
  void erase_progress_bar();

  const Style style_;
  const std::string size_unit_;
  const LogCallback on_log_;
  const bool is_terminal_;
  std::mutex mutex_;
  bool is_bar_visible_ = false;
  Clock::time_point last_print_time_ = Clock::now();
  std::deque<std::pair<Clock::time_point, uint64_t>> recent_samples_;
};

}  // namespace shunt::job
