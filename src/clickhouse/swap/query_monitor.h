#pragma once

#include <optional>

#include "base/wait.h"
#include "clickhouse/client/table.h"

namespace shunt::clickhouse {

// Monitors, on all nodes and the seed, the queries that may read a table and the server clocks that
// determine their start times.
class QueryMonitor {
 public:
  // `table_names` contains the table's name and those of all tables and views that read from it.
  QueryMonitor(const Table& table, const std::set<std::string>& table_names,
               milliseconds reader_timeout);

  // Waits until each currently running query has ended or has run for `reader_timeout`. A query of
  // that age is assumed to have selected its parts and loaded the guard function.
  void wait_for_running_queries() const;
  // Returns a description of a running query that started before `cutoff_time`, if there is one.
  std::optional<std::string> find_query_started_before(Clock::time_point cutoff_time) const;

  struct ClockRange {  // Both values are Unix times in milliseconds.
    int64_t min_time_ms = 0;
    int64_t max_time_ms = 0;
  };
  ClockRange read_clocks() const;
  // Waits until every server clock has reached `switch_time` (Unix seconds), for at most the reader
  // timeout plus 2 s.
  void wait_for_clocks(int64_t switch_time) const;

  milliseconds get_reader_timeout() const { return reader_timeout_; }

 private:
  std::optional<std::string> find_query(Clock::time_point cutoff_time,
                                        const std::string& condition) const;

  std::vector<const Server*> servers_;
  std::string table_reference_condition_;
  milliseconds reader_timeout_;
};

}  // namespace shunt::clickhouse
