#include "cli/flags/output.h"

#include <print>

#include "base/json.h"

namespace shunt::cli {

job::ProgressPrinter::Style get_progress_style(bool is_quiet, bool use_json) {
  using Style = job::ProgressPrinter::Style;
  return is_quiet ? Style::kSilent : use_json ? Style::kJson : Style::kHuman;
}

void add_json_flag(CLI::App& command, bool& use_json) {
  add_flag(command, "--json", use_json, "Print JSON");
}

void add_quiet_flag(CLI::App& command, bool& is_quiet) {
  add_flag(command, "--quiet", is_quiet, "Suppress progress output");
}

void print_report(const job::JobReport& report, bool use_json) {
  std::print("{}", use_json ? report.json + "\n" : report.text);
  std::fflush(stdout);
}

job::JobReport describe_failure(const std::exception& error) {
  const bool is_precondition_error = is_instance<PreconditionError>(error);
  return {error.what(), to_display_json({{"state", is_precondition_error ? "refused" : "failed"},
                                         {"error", error.what()}})};
}

}  // namespace shunt::cli
