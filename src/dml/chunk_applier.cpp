#include "dml/chunk_applier.h"

#include "base/json.h"
#include "base/strings.h"
#include "dml/safety_checks.h"

namespace shunt::dml {
namespace {

using namespace mysql;

std::vector<std::string> build_session_settings(const ServerInfo& server_info,
                                                const PinnedSettings& settings,
                                                bool has_archive_table) {
  std::vector<std::string> session_settings = server_info.get_writer_settings();
  session_settings.push_back("time_zone = " + quote_literal(settings.time_zone));
  // Without NO_AUTO_VALUE_ON_ZERO, the archive table would assign a new id to a row whose id is 0.
  const std::string no_auto_value_mode =
      server_info.sql_mode.empty() ? "NO_AUTO_VALUE_ON_ZERO" : ",NO_AUTO_VALUE_ON_ZERO";
  session_settings.push_back(
      "sql_mode = " +
      quote_literal(server_info.sql_mode + (has_archive_table ? no_auto_value_mode : "")));
  if (server_info.flavor == Flavor::kTiDb) return session_settings;
  // READ COMMITTED is preferred, because it locks only the changed rows. REPEATABLE READ is
  // required for statement-based binary logging, and for archiving, whose INSERT and DELETE must
  // match the same rows.
  session_settings.emplace_back(server_info.has_statement_binlog || has_archive_table
                                    ? "TRANSACTION ISOLATION LEVEL REPEATABLE READ"
                                    : "TRANSACTION ISOLATION LEVEL READ COMMITTED");
  return session_settings;
}

}  // namespace

constexpr auto get_json_fields(std::type_identity<PinnedSettings>) {
  return std::tuple{JsonField{"statement", &PinnedSettings::statement},
                    JsonField{"bounds", &PinnedSettings::bounds},
                    JsonField{"savepoint", &PinnedSettings::savepoint},
                    JsonField{"time_zone", &PinnedSettings::time_zone},
                    JsonField{"clock", &PinnedSettings::clock_values},
                    JsonField{"course", &PinnedSettings::chunk_plan_json}};
}

std::string PinnedSettings::to_json_string() const { return to_display_json(*this); }

PinnedSettings PinnedSettings::parse(const std::string& json_text) {
  return nlohmann::json::parse(json_text);
}

ChunkApplier::ChunkApplier(const ServerInfo& server_info, const StatementInfo& statement_info,
                           const std::optional<ArchiveTable>& archive_table,
                           PinnedSettings settings)
    : statement_info_(statement_info),
      archive_table_(archive_table),
      settings_(std::move(settings)),
      pool_(server_info.endpoint,
            build_session_settings(server_info, settings_, archive_table.has_value())),
      rewriter_(statement_info, settings_.clock_values),
      chunker_(pool_, statement_info.chunked_table.name,
               ChunkPlan::parse(settings_.chunk_plan_json, statement_info.chunked_table)) {
  for (const Column& column : chunker_.get_chunk_plan().key.columns) {
    if (!may_change_column(statement_info, column)) continue;
    throw PreconditionError(
        "the statement can now change column {}, which is part of this job's chunk key; revert the "
        "schema change, or start a new job with --again NAME",
        column.name);
  }
  schema_guard_.watch_table(pool_, statement_info.chunked_table.name);
  if (statement_info.is_insert())
    schema_guard_.watch_table(pool_, statement_info.target_table.name);
  if (archive_table) schema_guard_.watch_table(pool_, archive_table->get_name());
}

std::vector<std::string> ChunkApplier::build_statements(const KeyRange& range) const {
  const ChunkKey& key = chunker_.get_chunk_plan().key;
  std::vector<std::string> statements;
  if (archive_table_)
    statements.push_back(
        archive_table_->build_insert_sql(rewriter_.build_from_where_sql(key, range)));
  statements.push_back(rewriter_.build_chunk_sql(key, range));
  return statements;
}

QueryResult ChunkApplier::explain_chunk(const KeyRange& range) {
  QueryResult query_plan;
  for (const std::string& statement : build_statements(range))
    query_plan = pool_.execute("EXPLAIN FORMAT = TRADITIONAL " + statement);
  // A full scan is accepted for a table of only a few chunks, where it can be the optimal plan.
  constexpr uint64_t kMaxFullScanRows = 20'000;
  const std::string table_alias = statement_info_.get_chunked_table_ref().get_qualifier().table;
  for (size_t i = 0; i < query_plan.rows.size() && chunker_.get_chunk_plan().key.is_unique; ++i) {
    const bool is_full_scan =
        (query_plan.get_string(i, "table") == table_alias &&
         query_plan.get_string(i, "id") == "1" &&
         query_plan.get_string(i, "select_type") != "INSERT" &&
         is_in_word_list(query_plan.get_string(i, "type"), "ALL index")) ||
        (query_plan.get_string(i, "access object") == "table:" + table_alias &&
         query_plan.get_string(i, "id").contains("FullScan"));
    const std::string estimated_rows =
        query_plan.get_string(i, "rows") + query_plan.get_string(i, "estRows");
    if (is_full_scan && std::strtoull(estimated_rows.c_str(), nullptr, 10) > kMaxFullScanRows) {
      throw PreconditionError(
          "the query plan ignores the key range, so each chunk would scan all of {}; select "
          "another chunking method with --by",
          statement_info_.chunked_table.name.to_string());
    }
  }
  return query_plan;
}

uint64_t ChunkApplier::apply_chunk(Connection& connection, const KeyRange& range,
                                   const QueryLimits& limits) {
  std::vector<uint64_t> affected_row_counts;
  for (const std::string& statement : build_statements(range)) {
    const QueryResult result = connection.execute(statement, limits);
    affected_row_counts.push_back(result.affected_row_count);
    if (result.warning_count > 0) check_warnings(connection);
  }
  schema_guard_.check_unchanged(connection);
  // The INSERT locked the archived rows, so the DELETE matches all of them. Equal row counts
  // therefore prove that every deleted row was archived.
  if (affected_row_counts.front() != affected_row_counts.back())
    throw TransactionConflictError(
        "a concurrent write changed a chunk during archiving: {} rows were archived but {} deleted",
        affected_row_counts.front(), affected_row_counts.back());
  return affected_row_counts.back();
}

void ChunkApplier::check_warnings(Connection& connection) {
  constexpr uint64_t kBinlogUnsafeStatementCode = 1592;
  const QueryResult warnings = connection.execute("SHOW WARNINGS");
  for (size_t i = 0; i < warnings.rows.size(); ++i) {
    try {
      // IGNORE can downgrade a lock wait timeout to a warning and skip the affected rows, so such a
      // warning is rethrown as an error.
      throw_mysql_error(static_cast<unsigned>(warnings.get_uint64(i, 1)),
                        warnings.get_string(i, 2));
    } catch (const QueryError& warning) {
      std::lock_guard lock(mutex_);
      if (first_warning_.empty() && warning.get_error_code() != kBinlogUnsafeStatementCode)
        first_warning_ = warning.what();
    }
  }
}

std::string ChunkApplier::get_first_warning() {
  std::lock_guard lock(mutex_);
  return first_warning_;
}

}  // namespace shunt::dml
