#pragma once

#include <chrono>
#include <string>

namespace shunt::clickhouse {

struct MoveOptions {
  // The command template that runs a command on {host}. Empty disables file transfer by shell.
  std::string remote_shell;
  bool should_copy_rows = false;  // If true, parts are copied by INSERT SELECT, never as files.
  bool should_compress = false;
  bool allow_inexact_reads = false;
  bool should_force = false;  // If true, recovery abandons a swap that it cannot complete.
  bool is_newest_first = true;
  size_t batch_size = 100;  // The maximum number of partitions per unit.
  std::chrono::milliseconds max_lag = std::chrono::seconds(60);
  // The maximum time for which one step of a commit waits for running queries (--deadline).
  std::chrono::milliseconds reader_timeout = std::chrono::seconds(10);
  // The timeout of waits during which neither merges nor queries are blocked (--patience).
  std::chrono::milliseconds wait_timeout = std::chrono::minutes(30);
};

}  // namespace shunt::clickhouse
