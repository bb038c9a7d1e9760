#include "mysql/schema/table_ddl.h"

#include <format>

#include "base/error.h"
#include "base/strings.h"

namespace shunt::mysql {
namespace {

// Returns the offset after the quoted identifier or string that starts at `position`. A doubled
// quote character is an escape and does not terminate it.
size_t skip_quoted_text(std::string_view text, size_t position) {
  const char quote = text[position];
  for (++position; position < text.size(); ++position) {
    if (text[position] == '\\' && quote != '`') {
      ++position;
    } else if (text[position] == quote) {
      ++position;
      if (position == text.size() || text[position] != quote) return position;
    }
  }
  throw PreconditionError("cannot parse SHOW CREATE TABLE output: unterminated {} quote in: {}",
                          quote, text.substr(0, 80));
}

// Returns the offset of the first unquoted occurrence of any of `delimiters` at or after
// `position`. Throws PreconditionError if there is none.
size_t find_unquoted(std::string_view text, size_t position,
                     std::initializer_list<std::string_view> delimiters) {
  while (position < text.size()) {
    if (std::ranges::any_of(delimiters, [&](auto delimiter) {
          return text.substr(position).starts_with(delimiter);
        })) {
      return position;
    }
    position = text[position] == '`' || text[position] == '\'' ? skip_quoted_text(text, position)
                                                               : position + 1;
  }
  throw PreconditionError("cannot parse SHOW CREATE TABLE output: unexpected end of input in: {}",
                          text.substr(0, 80));
}

bool consume_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string consume_identifier(std::string_view& text) {
  if (!text.starts_with('`'))
    throw PreconditionError(
        "cannot parse SHOW CREATE TABLE output: expected a quoted identifier at: {}", text);
  const size_t end = skip_quoted_text(text, 0);
  std::string name = replace_all(text.substr(1, end - 2), "``", "`");
  text.remove_prefix(end);
  return name;
}

std::vector<std::string> consume_column_list(std::string_view& text) {
  std::vector<std::string> names;
  while (consume_prefix(text, " (") || consume_prefix(text, ", ") || consume_prefix(text, ",")) {
    names.push_back(quote_identifier(consume_identifier(text)));
    if (consume_prefix(text, ")")) break;
  }
  return names;
}

Constraint parse_constraint(std::string_view text) {
  Constraint constraint{consume_identifier(text)};
  if (consume_prefix(text, " FOREIGN KEY")) {
    constraint.columns = consume_column_list(text);
    consume_prefix(text, " REFERENCES ");
    TableName& parent_table = constraint.parent_table;
    parent_table.table = consume_identifier(text);
    if (consume_prefix(text, "."))
      parent_table.database = std::exchange(parent_table.table, consume_identifier(text));
    constraint.parent_columns = consume_column_list(text);
  }
  constraint.clause_suffix = text;
  return constraint;
}

}  // namespace

std::string Constraint::to_sql() const {
  const std::string prefix = "CONSTRAINT " + quote_identifier(name);
  if (!is_foreign_key()) return prefix + clause_suffix;
  return std::format("{} FOREIGN KEY ({}) REFERENCES {} ({}){}", prefix,
                     join_strings(columns, ", "), parent_table.to_sql(),
                     join_strings(parent_columns, ", "), clause_suffix);
}

TableDdl TableDdl::parse(std::string_view create_sql) {
  TableDdl table_ddl;
  size_t end = find_unquoted(create_sql, 0, {"(\n"});
  while (create_sql[end] != '\n') {
    const size_t begin = end + 2;
    end = find_unquoted(create_sql, begin, {",\n", "\n)"});
    std::string_view clause = trim_whitespace(create_sql.substr(begin, end - begin));
    if (consume_prefix(clause, "CONSTRAINT ")) {
      table_ddl.constraints.push_back(parse_constraint(clause));
    } else {
      table_ddl.clauses.emplace_back(clause);
    }
  }
  table_ddl.table_options = create_sql.substr(end + 2);
  return table_ddl;
}

bool TableDdl::has_foreign_keys() const {
  return std::ranges::any_of(constraints, &Constraint::is_foreign_key);
}

std::vector<std::string> TableDdl::extract_secondary_indexes() {
  auto has_clause_with_prefix = [&](const std::string& prefix) {
    return std::ranges::any_of(clauses, [&](auto& clause) { return clause.starts_with(prefix); });
  };
  // The server orders spatial and vector indexes together with the non-unique ones, so deferring
  // the latter would change the order. An AUTO_INCREMENT column must always be the first column of
  // an index.
  if (has_clause_with_prefix("SPATIAL ") || has_clause_with_prefix("VECTOR ")) return {};
  for (const std::string& clause : clauses) {
    if (!clause.starts_with('`') || !clause.contains(" AUTO_INCREMENT")) continue;
    if (!has_clause_with_prefix("PRIMARY KEY (" + clause.substr(0, skip_quoted_text(clause, 0))))
      return {};
  }
  const auto index_range = std::ranges::stable_partition(
      clauses, [](const std::string& clause) { return !clause.starts_with("KEY "); });
  std::vector<std::string> index_clauses(index_range.begin(), index_range.end());
  clauses.erase(index_range.begin(), index_range.end());
  return index_clauses;
}

void TableDdl::remove_inherited_collations() {
  const size_t begin = table_options.find(" COLLATE=");
  if (begin == std::string::npos) return;
  std::string collate_clause =
      table_options.substr(begin, table_options.find_first_of(" \n", begin + 1) - begin);
  collate_clause = replace_all(collate_clause, "=", " ") + " ";
  for (std::string& clause : clauses) {
    if (!clause.starts_with('`')) continue;
    // The column type contains no spaces, except inside the quoted members of an ENUM or SET.
    const std::string padded_clause = clause + " ";
    const size_t type_end = find_unquoted(padded_clause, skip_quoted_text(clause, 0) + 1, {" "});
    if (padded_clause.compare(type_end, collate_clause.size(), collate_clause) == 0) {
      clause.erase(type_end, collate_clause.size() - 1);
    }
  }
}

std::string TableDdl::build_create_sql(const TableName& table, uint64_t next_auto_increment) const {
  std::vector<std::string> all_clauses = clauses;
  for (const Constraint& constraint : constraints) all_clauses.push_back(constraint.to_sql());
  return std::format(
      "CREATE TABLE IF NOT EXISTS {} (\n  {}\n){}{}", table.to_sql(),
      join_strings(all_clauses, ",\n  "),
      next_auto_increment == 0 ? "" : std::format(" AUTO_INCREMENT={}", next_auto_increment),
      table_options);
}

}  // namespace shunt::mysql
