#include "mysql/chunking/progress_table.h"

#include <array>
#include <format>

#include "base/strings.h"

namespace shunt::mysql {
namespace {

constexpr std::string_view kFormatComment = "shunt progress, format 1";
constexpr std::array<std::string_view, 3> kStateNames = {"running", "done", "aborted"};

// The columns in the order of every SELECT and INSERT. The row with slot 0 is the job's header: it
// stores the state, the settings and the unplanned segment.
constexpr std::string_view kColumnList =
    "number, rest_from, rest_to, rows_left, changed, chunks, slot, state, settings";

Segment parse_segment(const QueryResult& result, size_t row_index) {
  return {static_cast<int64_t>(result.get_uint64(row_index, 0)),
          {KeyBound::parse(result.get_string(row_index, 1)),
           KeyBound::parse(result.get_string(row_index, 2))},
          result.get_uint64(row_index, 3),
          result.get_uint64(row_index, 4),
          result.get_uint64(row_index, 5)};
}

std::string quote_bound(const KeyBound& bound) { return quote_literal(bound.to_json(), "binary"); }

}  // namespace

ProgressTable::ProgressTable(ConnectionPool& pool, const std::string& database,
                             const std::string& job_id)
    : pool_(pool),
      table_name_{database, "_shunt_progress"},
      job_id_literal_(quote_literal(job_id)) {
  const QueryResult result =
      pool.execute("SELECT TABLE_COMMENT, ENGINE FROM information_schema.TABLES WHERE " +
                   build_table_filter(table_name_));
  is_created_ = !result.rows.empty();
  if (is_created_ && result.get_string(0, 0) != kFormatComment) {
    throw PreconditionError(
        "{} has the format '{}', but this version of shunt supports only '{}'; upgrade shunt",
        table_name_.to_string(), result.get_string(0, 0), kFormatComment);
  }
  if (is_created_ && result.get_string(0, 1) != "InnoDB") {
    throw PreconditionError(
        "{0} must be an InnoDB table so that checkpoints commit atomically with the rows, but its "
        "engine is {1}; run ALTER TABLE {0} ENGINE = InnoDB",
        table_name_.to_string(), result.get_string(0, 1));
  }
}

std::string ProgressTable::build_create_sql() const {
  return std::format(
      "CREATE TABLE IF NOT EXISTS {} (job VARBINARY(64) NOT NULL, slot BIGINT NOT NULL,"
      " number BIGINT NOT NULL, rest_from BLOB NOT NULL, rest_to BLOB NOT NULL,"
      " rows_left BIGINT NOT NULL, changed BIGINT NOT NULL, chunks BIGINT NOT NULL,"
      " state VARBINARY(8) NOT NULL, settings MEDIUMBLOB NOT NULL, PRIMARY KEY (job, slot))"
      " ENGINE = InnoDB COMMENT = '{}'",
      table_name_.to_sql(), kFormatComment);
}

std::string ProgressTable::build_select_sql(const std::string& sql_suffix) const {
  return std::format("SELECT {} FROM {} WHERE job = {} {}", kColumnList, table_name_.to_sql(),
                     job_id_literal_, sql_suffix);
}

std::string ProgressTable::build_insert_sql(const std::string& value_tuples) const {
  return std::format("INSERT INTO {} ({}, job) VALUES {}", table_name_.to_sql(), kColumnList,
                     value_tuples);
}

std::string ProgressTable::build_delete_sql(const std::string& sql_suffix) const {
  return std::format("DELETE FROM {} WHERE job = {} {}", table_name_.to_sql(), job_id_literal_,
                     sql_suffix);
}

std::string ProgressTable::build_value_tuple(const Segment& segment, bool is_header,
                                             const std::string& settings) const {
  return std::format("({}, {}, {}, {}, {}, {}, {}, 'running', {}, {})", segment.id,
                     quote_bound(segment.remaining_range.lower_bound),
                     quote_bound(segment.remaining_range.upper_bound), segment.remaining_row_count,
                     segment.changed_row_count, segment.chunk_count, is_header ? 0 : segment.id,
                     quote_literal(settings, "binary"), job_id_literal_);
}

void ProgressTable::update_row(Connection& connection, bool is_header, const Segment& old_segment,
                               const Segment& new_segment, Checkpoint::State state) const {
  const QueryResult result = connection.execute(std::format(
      "UPDATE {} SET number = {}, rest_from = {}, rows_left = {}, changed = {}, chunks = {},"
      " state = '{}' WHERE job = {} AND slot = {} AND state = 'running' AND number = {}"
      " AND chunks = {} AND rest_from = {} AND rest_to = {}",
      table_name_.to_sql(), new_segment.id, quote_bound(new_segment.remaining_range.lower_bound),
      new_segment.remaining_row_count, new_segment.changed_row_count, new_segment.chunk_count,
      kStateNames.at(static_cast<size_t>(state)), job_id_literal_, is_header ? 0 : old_segment.id,
      old_segment.id, old_segment.chunk_count, quote_bound(old_segment.remaining_range.lower_bound),
      quote_bound(old_segment.remaining_range.upper_bound)));
  if (result.affected_row_count != 1)
    throw TransactionConflictError("the checkpoint in slot {} of {} was modified concurrently",
                                   is_header ? 0 : old_segment.id, table_name_.to_string());
}

std::expected<void, std::string> ProgressTable::check_privileges() {
  std::vector<std::string> required_statements = {
      build_select_sql(""), build_insert_sql(build_value_tuple({}, true)), build_delete_sql(""),
      std::format("UPDATE {} SET chunks = 0", table_name_.to_sql())};
  if (!is_created_) required_statements.insert(required_statements.begin(), build_create_sql());
  for (const std::string& statement : required_statements) {
    try {
      pool_.acquire_connection()->validate_statement(statement);
    } catch (const QueryError& error) {
      if (error.is_access_denied()) return std::unexpected(error.what());
      if (error.get_error_code() != kErrorNoSuchTable) throw;
    }
  }
  return {};
}

void ProgressTable::delete_checkpoint() {
  if (is_created_) pool_.execute(build_delete_sql(""));
}

std::optional<Checkpoint> ProgressTable::read_checkpoint() {
  if (!is_created_) return std::nullopt;
  const QueryResult result = pool_.execute(build_select_sql("ORDER BY slot"));
  if (result.get_string(0, "slot") != "0") return std::nullopt;
  const auto* state = std::ranges::find(kStateNames, result.get_string(0, "state"));
  if (state == kStateNames.end())
    throw NonRetryableError("the job's checkpoint in {} is corrupt: unknown state '{}'",
                            table_name_.to_string(), result.get_string(0, "state"));
  Checkpoint checkpoint{static_cast<Checkpoint::State>(state - kStateNames.begin()),
                        result.get_string(0, "settings"), parse_segment(result, 0)};
  for (size_t i = 1; i < result.rows.size(); ++i)
    checkpoint.segments.push_back(parse_segment(result, i));
  return checkpoint;
}

void ProgressTable::create_checkpoint(const Checkpoint& initial_checkpoint,
                                      const std::string& /*cursor*/) {
  if (!is_created_) pool_.execute(build_create_sql());
  is_created_ = true;
  pool_.execute(build_insert_sql(build_value_tuple(initial_checkpoint.unplanned_segment, true,
                                                   initial_checkpoint.settings)) +
                " ON DUPLICATE KEY UPDATE slot = 0");
}

void ProgressTable::add_segments(const Checkpoint& old_checkpoint,
                                 const Checkpoint& new_checkpoint) {
  std::vector<std::string> finished_slots;
  std::vector<std::string> new_tuples;
  for (const Segment& old_segment : old_checkpoint.segments) {
    if (old_segment.remaining_range.empty())
      finished_slots.push_back(std::to_string(old_segment.id));
  }
  for (const Segment& new_segment : new_checkpoint.segments) {
    if (new_segment.id > old_checkpoint.unplanned_segment.id)
      new_tuples.push_back(build_value_tuple(new_segment, false));
  }
  if (finished_slots.empty() && new_tuples.empty()) return;
  auto connection = pool_.acquire_connection();
  connection->execute("BEGIN");
  update_row(*connection, true, old_checkpoint.unplanned_segment, new_checkpoint.unplanned_segment);
  // Each row is deleted by its full primary key, so that no execution plan scans the rows of
  // running chunks and waits for their locks.
  for (const std::string& slot : finished_slots) {
    if (connection
            ->execute(build_delete_sql(std::format("AND slot = {} AND rest_from = rest_to", slot)))
            .affected_row_count != 1) {
      throw TransactionConflictError(
          "the checkpoint in slot {} of {} is no longer marked as finished", slot,
          table_name_.to_string());
    }
  }
  if (!new_tuples.empty()) connection->execute(build_insert_sql(join_strings(new_tuples, ", ")));
  connection->execute("COMMIT");
}

std::optional<Segment> ProgressTable::read_segment(int64_t segment_id) {
  auto connection = pool_.acquire_connection();
  connection->execute("BEGIN");
  const QueryResult result =
      connection->execute(build_select_sql(std::format("AND slot = {} FOR UPDATE", segment_id)));
  return result.rows.empty() ? std::nullopt : std::optional(parse_segment(result, 0));
}

void ProgressTable::commit_chunk(Connection& connection, const Segment& old_segment,
                                 const Segment& new_segment) {
  update_row(connection, false, old_segment, new_segment);
  connection.execute("COMMIT");
}

void ProgressTable::finish_job(Checkpoint::State state) {
  if (!is_created_) return;
  auto connection = pool_.acquire_connection();
  connection->execute("BEGIN");
  connection->execute(build_select_sql("FOR UPDATE"));
  const auto checkpoint = read_checkpoint();
  if (!checkpoint || checkpoint->state != Checkpoint::State::kRunning) return;
  const Segment total_progress = checkpoint->get_total_progress();
  if (state == Checkpoint::State::kDone && !total_progress.remaining_range.empty()) {
    throw NonRetryableError(
        "the checkpoint in {} still has unprocessed rows, because the server lost the most recent "
        "commits; run the job again to finish it",
        table_name_.to_string());
  }
  update_row(*connection, true, checkpoint->unplanned_segment, total_progress, state);
  connection->execute(build_delete_sql("AND slot > 0"));
  connection->execute("COMMIT");
}

}  // namespace shunt::mysql
