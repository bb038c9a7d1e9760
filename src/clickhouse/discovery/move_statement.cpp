#include "clickhouse/discovery/move_statement.h"

#include <algorithm>

#include "base/error.h"

namespace shunt::clickhouse {

std::string normalize_partition_value(std::string_view value) {
  auto tokens = tokenize_sql(value);
  if (tokens.size() == 1 && tokens[0].kind == Token::Kind::kString) return tokens[0].get_value();
  return join_strings(tokens, "", [](const Token& token) {
    if (token.kind != Token::Kind::kGroup) return std::string(token.text);
    std::string inner_text = token.get_value();
    return "(" + join_strings(tokenize_sql(inner_text), "", &Token::text) + ")";
  });
}

bool MoveStatement::is_alter_table(std::string_view text) {
  auto tokens = tokenize_sql(text);
  return tokens.size() > 2 && tokens[0].is_keyword("ALTER") && tokens[1].is_keyword("TABLE");
}

MoveStatement MoveStatement::parse(std::string_view text) {
  auto tokens = tokenize_sql(text);
  if (!tokens.empty() && tokens.back().text == ";") tokens.pop_back();
  auto move_it =
      std::ranges::adjacent_find(tokens, [](const Token& token, const Token& next_token) {
        return token.is_keyword("MOVE") &&
               (next_token.is_keyword("PART") || next_token.is_keyword("PARTITION"));
      });
  auto tokens_end = tokens.end();
  if (!is_alter_table(text) || move_it - tokens.begin() < 3 || tokens_end - move_it < 6 ||
      !tokens_end[-3].is_keyword("TO") || !tokens_end[-2].is_keyword("SHARD") ||
      (move_it[1].is_keyword("PART") && tokens_end - move_it != 6)) {
    throw PreconditionError(
        "invalid MOVE statement \"{}\": expected ALTER TABLE db.table MOVE PART 'name' TO SHARD "
        "'shard', optionally with PARTITION value or PARTITION ID 'id' instead of PART 'name'",
        text);
  }
  MoveStatement statement{
      .table = TableName::parse({tokens[2].text.begin(), move_it[-1].text.end()}),
      .target_shard = tokens_end[-1].get_value()};
  if (move_it[1].is_keyword("PART")) {
    statement.part_name = move_it[2].get_value();
  } else if (move_it[2].is_keyword("ID") && tokens_end - move_it == 7) {
    statement.partition_id = move_it[3].get_value();
  } else {
    statement.partition_value =
        normalize_partition_value({move_it[2].text.begin(), tokens_end[-4].text.end()});
  }
  return statement;
}

}  // namespace shunt::clickhouse
