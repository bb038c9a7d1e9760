#include "mysql/schema/dependencies.h"

#include <format>

#include "base/strings.h"

namespace shunt::mysql {

bool Trigger::contains_identifier(std::string_view identifier_name) const {
  return std::ranges::any_of(body_tokens, [&](const Token& token) {
    return token.is_identifier() && is_same_identifier(token.text, identifier_name);
  });
}

bool Trigger::may_set_column(std::string_view column_name) const {
  if (timing != "BEFORE") return false;
  // The body has only the kEnd token if the account lacks the privilege to read it.
  if (body_tokens.size() == 1) return true;
  for (size_t i = 0; i + 3 < body_tokens.size(); ++i) {
    if (!is_same_identifier(body_tokens[i].text, "new") ||
        !is_same_identifier(body_tokens[i + 2].text, column_name))
      continue;
    // CALL can assign the column through an OUT parameter, and SELECT through an INTO clause.
    if (is_in_word_list(body_tokens[i + 3].key, "= :=") || contains_identifier("call") ||
        contains_identifier("into"))
      return true;
  }
  return false;
}

std::vector<Trigger> read_triggers(ConnectionPool& pool, const TableName& table) {
  const QueryResult result = pool.execute(
      "SELECT TRIGGER_NAME, ACTION_TIMING, EVENT_MANIPULATION, ACTION_STATEMENT, SQL_MODE FROM"
      " information_schema.TRIGGERS WHERE " +
      build_table_filter(table, "EVENT_OBJECT_SCHEMA", "EVENT_OBJECT_TABLE") + " ORDER BY 1");
  std::vector<Trigger> triggers;
  for (size_t i = 0; i < result.rows.size(); ++i) {
    triggers.push_back(
        {result.get_string(i, 0), result.get_string(i, 1), result.get_string(i, 2),
         tokenize(result.get_string(i, 3), SqlMode::parse(result.get_string(i, 4)))});
  }
  return triggers;
}

std::vector<ForeignKey> read_referencing_foreign_keys(ConnectionPool& pool,
                                                      const TableName& table) {
  const QueryResult result = pool.execute(
      "SELECT CONSTRAINT_NAME, CONSTRAINT_SCHEMA, TABLE_NAME, DELETE_RULE, UPDATE_RULE FROM"
      " information_schema.REFERENTIAL_CONSTRAINTS WHERE " +
      build_table_filter(table, "UNIQUE_CONSTRAINT_SCHEMA", "REFERENCED_TABLE_NAME") +
      " ORDER BY 2, 3, 1");
  std::vector<ForeignKey> foreign_keys;
  for (size_t i = 0; i < result.rows.size(); ++i) {
    ForeignKey foreign_key{result.get_string(i, 0),
                           {result.get_string(i, 1), result.get_string(i, 2)},
                           table,
                           {},
                           {},
                           result.get_string(i, 3),
                           result.get_string(i, 4)};
    const QueryResult column_result = pool.execute(std::format(
        "SELECT COLUMN_NAME, REFERENCED_COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE"
        " WHERE {} AND CONSTRAINT_NAME = {}",
        build_table_filter(foreign_key.child_table), quote_literal(foreign_key.name)));
    for (size_t j = 0; j < column_result.rows.size(); ++j) {
      foreign_key.child_columns.push_back(column_result.get_string(j, 0));
      foreign_key.parent_columns.push_back(column_result.get_string(j, 1));
    }
    foreign_keys.push_back(std::move(foreign_key));
  }
  return foreign_keys;
}

}  // namespace shunt::mysql
