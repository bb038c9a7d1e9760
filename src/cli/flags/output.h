#pragma once

#include "cli/parser/command.h"
#include "job/engine/job.h"
#include "job/engine/progress_printer.h"

// Output helpers for all commands. Results are written to stdout and progress to stderr.
namespace shunt::cli {

void add_json_flag(CLI::App& command, bool& use_json);
void add_quiet_flag(CLI::App& command, bool& is_quiet);

job::ProgressPrinter::Style get_progress_style(bool is_quiet, bool use_json);
void print_report(const job::JobReport& report, bool use_json);
// Returns the text and JSON report for an `error` that was thrown outside of a job run.
job::JobReport describe_failure(const std::exception& error);

}  // namespace shunt::cli
