#include "dml/archive_table.h"

#include <format>

#include "base/strings.h"
#include "dml/safety_checks.h"

namespace shunt::dml {
namespace {

using namespace mysql;

void check_archivable(const StatementInfo& statement_info, Flavor flavor) {
  if (!statement_info.has_verb(Statement::Verb::kDelete) || statement_info.statement.has_ignore) {
    throw PreconditionError("--archive-to requires a DELETE statement without IGNORE");
  }
  if (statement_info.statement.row_source.tables.size() > 1) {
    throw PreconditionError(
        "--archive-to does not support joins, which could archive a row twice; rewrite the join as "
        "a subquery");
  }
  if (flavor == Flavor::kTiDb && !statement_info.other_read_tables.empty()) {
    throw PreconditionError(
        "--archive-to does not support subqueries on TiDB, which does not lock the rows that they "
        "read, so the archived and deleted rows could differ");
  }
  if (has_volatile_call(statement_info.statement)) {
    throw PreconditionError(
        "--archive-to requires a deterministic WHERE clause, or the archived and deleted rows "
        "could differ; remove the non-deterministic function call");
  }
  for (const Cascade& cascade : statement_info.cascades) {
    if (!cascade.deletes_rows) continue;
    throw PreconditionError(
        "foreign key {} would delete rows of {} without archiving them; archive those rows first",
        cascade.foreign_key.name, cascade.foreign_key.child_table.to_string());
  }
}

}  // namespace

ArchiveTable::ArchiveTable(ConnectionPool& pool, const ServerInfo& server_info,
                           const StatementInfo& statement_info, TableName name) {
  check_archivable(statement_info, server_info.flavor);
  if (name.database.empty()) name.database = statement_info.chunked_table.name.database;
  const auto table = find_table(pool, server_info.flavor, name);
  if (!table) {
    throw PreconditionError(
        "archive table {0} does not exist; create it with CREATE TABLE {0} LIKE {1}",
        name.to_string(), statement_info.chunked_table.name.to_string());
  }
  name_ = table->name;
  if (!table->supports_transactions())
    throw PreconditionError("archive table {} must be an InnoDB table", name_.to_string());
  auto is_archive_table = [&](const TableName& table_name) {
    return table_name.equals_ignoring_case(name_);
  };
  if (is_archive_table(statement_info.chunked_table.name) ||
      std::ranges::any_of(statement_info.other_read_tables, is_archive_table)) {
    throw PreconditionError("the statement must not read its archive table {}", name_.to_string());
  }
  for (const Trigger& trigger : read_triggers(pool, name_)) {
    if (trigger.event != "INSERT") continue;
    throw PreconditionError(
        "trigger {} could change the rows that are inserted into archive table {}; drop the "
        "trigger or use another table",
        trigger.name, name_.to_string());
  }

  std::vector<std::string> quoted_column_names;
  for (const Column& column : statement_info.chunked_table.columns) {
    const Column* archive_column = table->find_column(column.name);
    if (column.is_generated && (archive_column == nullptr || archive_column->is_generated))
      continue;
    if (archive_column == nullptr || archive_column->is_generated ||
        !archive_column->has_same_type(column) ||
        (column.is_nullable && !archive_column->is_nullable)) {
      throw PreconditionError("archive table {} requires a column {} {}{}{}", name_.to_string(),
                              column.name, column.full_type,
                              column.collation.empty() ? "" : " COLLATE " + column.collation,
                              column.is_nullable ? " NULL" : "");
    }
    quoted_column_names.push_back(quote_identifier(column.name));
  }
  insert_prefix_ = std::format("INSERT INTO {0} ({1}) SELECT {1} ", name_.to_sql(),
                               join_strings(quoted_column_names, ", "));
}

}  // namespace shunt::dml
