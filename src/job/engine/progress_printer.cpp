#include "job/engine/progress_printer.h"

#include <unistd.h>

#include <format>
#include <print>

#include "base/json.h"
#include "base/terminal.h"
#include "base/units.h"

namespace shunt::job {

using namespace std::chrono_literals;

std::string format_size(uint64_t size, const std::string& size_unit) {
  return size_unit == "bytes" ? format_bytes(size) : format_count(size) + " " + size_unit;
}

ProgressPrinter::ProgressPrinter(Style style, std::string size_unit, LogCallback on_log)
    : style_(style),
      size_unit_(std::move(size_unit)),
      on_log_(std::move(on_log)),
      is_terminal_(style == Style::kHuman && isatty(STDERR_FILENO) != 0) {}

ProgressPrinter::~ProgressPrinter() { erase_progress_bar(); }

double ProgressPrinter::update_progress(const JobTotals& totals, uint64_t in_flight_size,
                                        const std::string& status_message) {
  std::lock_guard lock(mutex_);
  auto now = Clock::now();
  uint64_t processed_size = std::min(totals.total_size, totals.done_size + in_flight_size);
  recent_samples_.emplace_back(now, processed_size);
  while (now - recent_samples_.front().first > 30s) recent_samples_.pop_front();
  auto [oldest_time, oldest_size] = recent_samples_.front();
  double elapsed_seconds = std::chrono::duration<double>(now - oldest_time).count();
  double rate = processed_size > oldest_size
                    ? static_cast<double>(processed_size - oldest_size) / elapsed_seconds
                    : 0;
  if (style_ != Style::kSilent && totals.unit_count > 0 &&
      (is_terminal_ || now - last_print_time_ >= (style_ == Style::kJson ? 1s : 10s))) {
    last_print_time_ = now;
    print_progress(totals, processed_size, rate, status_message);
  }
  return rate;
}

void ProgressPrinter::print_progress(const JobTotals& totals, uint64_t processed_size, double rate,
                                     const std::string& status_message) {
  if (style_ == Style::kJson) {
    std::println(stderr, "{}",
                 to_display_json({{"event", "progress"},
                                  {"amount", totals.total_size},
                                  {"amount_done", processed_size},
                                  {"units", totals.unit_count},
                                  {"units_done", totals.done_unit_count},
                                  {"rate", rate},
                                  {"status", status_message}}));
    return;
  }
  double fraction =
      static_cast<double>(processed_size) / std::max(1.0, static_cast<double>(totals.total_size));
  std::string line = std::format("{:3.0f}%  {} of {}  {}/s", 100 * fraction,
                                 format_size(processed_size, size_unit_),
                                 format_size(totals.total_size, size_unit_),
                                 format_size(static_cast<uint64_t>(rate), size_unit_));
  if (!status_message.empty()) {
    line += "  " + status_message;
  } else if (rate > 0) {
    std::chrono::duration<double> remaining_time(
        static_cast<double>(totals.total_size - processed_size) / rate);
    line += "  " + format_duration(remaining_time) + " left";
  }
  if (is_terminal_) {
    // Line wrapping is disabled, so the terminal truncates a long line and erase_progress_bar() can
    // clear it.
    std::print(stderr, "\r\033[?7l{} {}\033[K\033[?7h", format_progress_bar(fraction, 20, stderr),
               line);
    is_bar_visible_ = true;
  } else {
    std::println(stderr, "{}", line);
  }
}

void ProgressPrinter::log_message(const std::string& message) {
  if (on_log_) on_log_(message);
  print_message(message);
}

void ProgressPrinter::print_message(const std::string& message) {
  std::lock_guard lock(mutex_);
  if (style_ == Style::kSilent) return;
  erase_progress_bar();
  std::println(
      stderr, "{}",
      style_ == Style::kJson ? to_display_json({{"event", "note"}, {"text", message}}) : message);
}

void ProgressPrinter::erase_progress_bar() {
  if (std::exchange(is_bar_visible_, false)) std::fputs("\r\033[K", stderr);
}

}  // namespace shunt::job
