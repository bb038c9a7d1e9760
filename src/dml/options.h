#pragma once

#include "mysql/chunking/chunk_executor.h"
#include "mysql/sql/date_time.h"

namespace shunt::dml {

// The options of a DML job. All id and time bounds are inclusive.
struct DmlOptions {
  std::string statement;
  // The table of the statement to split into chunks.
  std::optional<mysql::TableName> chunked_table;
  std::optional<mysql::ChunkMethod> chunk_method;

  std::string from_id;
  std::string to_id;
  // The savepoint of tidb-toolkit, which is the first id that it may not have processed.
  std::string savepoint;
  // Called once the job's checkpoint is stored and supersedes `savepoint`.
  std::function<void()> on_savepoint_consumed = [] {};

  std::string time_column;
  // The number of fractional-second digits in a numeric `time_column`.
  std::optional<int> fractional_digits;
  std::chrono::seconds max_task_interval = std::chrono::hours(1);
  std::optional<mysql::DateTime> from_time;
  std::optional<mysql::DateTime> to_time;

  std::optional<mysql::TableName> archive_table;
  // The value of --again, which distinguishes this job from an earlier job with the same statement.
  std::string rerun_name;
  // Returns whether the journal contains a completed job with the given job key.
  std::function<bool(const std::string&)> is_done_in_journal;
  mysql::ChunkOptions chunk_options;

  bool has_id_bounds() const { return !from_id.empty() || !to_id.empty(); }
  bool has_time_bounds() const { return from_time || to_time; }
};

}  // namespace shunt::dml
