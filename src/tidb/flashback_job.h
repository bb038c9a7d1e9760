#pragma once

#include "mysql/chunking/chunk_executor.h"
#include "mysql/sql/date_time.h"

namespace shunt::tidb {

struct FlashbackOptions {
  mysql::TableName table;
  mysql::DateTime timestamp;
  // If empty, the name is derived from `table` and `timestamp`.
  mysql::TableName destination_table;
  bool should_swap = false;
  mysql::ChunkOptions chunk_options;
};

// Returns a job that copies `options.table`, as of `options.timestamp`, into a new table. Throws
// PreconditionError.
std::unique_ptr<job::Job> make_flashback_job(const mysql::Endpoint& endpoint,
                                             FlashbackOptions options);

}  // namespace shunt::tidb
