#pragma once

#include "job/engine/job.h"
#include "job/engine/progress_printer.h"
#include "sharding/backup/dump_manifest.h"
#include "sharding/map/accounts.h"

namespace shunt::sharding::backup {

struct DumpOptions {
  std::string path;
  DumpFilter filter;
  bool allows_lossy_json = false;    // Accepts JSON values that lose their type as text.
  uint64_t max_rows_per_second = 0;  // 0 means unlimited.
  job::ProgressPrinter::Style progress_style = job::ProgressPrinter::Style::kHuman;
};

// Writes a consistent snapshot of the rows and definitions to a new file at `options.path`. If it
// throws, no file is created.
job::JobReport write_dump(const ShardMap& file_map, const Accounts& accounts, DumpOptions options,
                          const std::stop_token& stop_token);

}  // namespace shunt::sharding::backup
