#pragma once

#include "dml/archive_table.h"
#include "dml/rewriter.h"

namespace shunt::dml {

// The values that are stored when a job first starts, so that all chunks of all runs use the same
// ones.
struct PinnedSettings {
  std::string statement;  // The SQL text, stored only for operators who read the progress table.
  std::string bounds;     // The user's id or time bounds, formatted for display.
  std::string savepoint;
  std::string time_zone;
  std::vector<std::string> clock_values;
  std::string chunk_plan_json;

  std::string to_json_string() const;
  static PinnedSettings parse(const std::string& json_text);
};

// Builds and executes the SQL of a job's chunks, on sessions that use the job's PinnedSettings.
class ChunkApplier {
 public:
  // `statement_info` and `archive_table` must outlive this object. Throws PreconditionError if the
  // statement can modify the chunk key in `settings`.
  ChunkApplier(const mysql::ServerInfo& server_info, const StatementInfo& statement_info,
               const std::optional<ArchiveTable>& archive_table, PinnedSettings settings);

  const PinnedSettings& get_settings() const { return settings_; }
  const mysql::Chunker& get_chunker() const { return chunker_; }
  mysql::ConnectionPool& get_pool() { return pool_; }

  // Returns the statements for the chunk `range`. The last one is the user's rewritten statement.
  std::vector<std::string> build_statements(const mysql::KeyRange& range) const;
  // Returns the query plan of the user's statement for `range`. Throws PreconditionError if the
  // plan is a full scan of a large table.
  mysql::QueryResult explain_chunk(const mysql::KeyRange& range);

  // Executes the chunk `range` on `connection` and returns the number of changed rows. Thread-safe.
  uint64_t apply_chunk(mysql::Connection& connection, const mysql::KeyRange& range,
                       const mysql::QueryLimits& limits);
  // Returns the first warning that the server reported, or an empty string. Thread-safe.
  std::string get_first_warning();

 private:
  void check_warnings(mysql::Connection& connection);

  const StatementInfo& statement_info_;
  const std::optional<ArchiveTable>& archive_table_;
  PinnedSettings settings_;
  mysql::ConnectionPool pool_;
  Rewriter rewriter_;
  mysql::Chunker chunker_;
  mysql::SchemaGuard schema_guard_;
  std::mutex mutex_;
  std::string first_warning_;
};

}  // namespace shunt::dml
