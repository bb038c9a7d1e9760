#include "clickhouse/client/table_ddl.h"

#include <algorithm>
#include <format>

#include "base/error.h"

namespace shunt::clickhouse {

TableDdl TableDdl::parse(std::string_view create_sql) {
  const auto tokens = tokenize_sql(create_sql);
  const auto tokens_end = tokens.end();
  auto column_list_it = std::ranges::find(tokens, Token::Kind::kGroup, &Token::kind);
  if (tokens_end - column_list_it < 4 || !column_list_it[1].is_keyword("ENGINE")) {
    throw PreconditionError(
        "expected a CREATE TABLE statement with a column list and an ENGINE clause, got: {}",
        create_sql);
  }

  TableDdl ddl{.elements = split_list(column_list_it->get_value()),
               .engine = column_list_it[3].get_value()};
  auto clauses_it = column_list_it + 4;
  if (clauses_it != tokens_end && clauses_it->kind == Token::Kind::kGroup) {
    ddl.engine_arguments = split_list(clauses_it++->get_value());
  }
  constexpr std::string_view kReplicatedPrefix = "Replicated";
  if (auto& engine_arguments = ddl.engine_arguments;
      ddl.engine.starts_with(kReplicatedPrefix) && engine_arguments.size() >= 2) {
    ddl.engine.erase(0, kReplicatedPrefix.size());
    ddl.replication_arguments.assign(engine_arguments.begin(), engine_arguments.begin() + 2);
    engine_arguments.erase(engine_arguments.begin(), engine_arguments.begin() + 2);
  }

  auto get_source_text = [](auto first_token, auto last_token) {
    return first_token >= last_token
               ? ""
               : std::string(first_token->text.begin(), (last_token - 1)->text.end());
  };
  auto comment_it = tokens_end - clauses_it >= 2 && tokens_end[-2].text == "COMMENT"
                        ? tokens_end - 2
                        : tokens_end;
  // A column may be named SETTINGS, so the keyword counts only if an assignment follows it.
  auto settings_it = clauses_it;
  while (settings_it != comment_it &&
         !(settings_it->text == "SETTINGS" && comment_it - settings_it > 3 &&
           settings_it[2].text == "=")) {
    ++settings_it;
  }
  ddl.clauses = get_source_text(clauses_it, settings_it);
  ddl.comment = get_source_text(comment_it, tokens_end);
  for (const auto& assignment :
       split_list(settings_it == comment_it ? "" : get_source_text(settings_it + 1, comment_it))) {
    size_t equals_index = assignment.find('=');
    ddl.settings[std::string(trim_whitespace(assignment.substr(0, equals_index)))] =
        trim_whitespace(assignment.substr(equals_index + 1));
  }
  return ddl;
}

std::string TableDdl::build_create_sql(const TableName& name) const {
  auto all_arguments = replication_arguments;
  all_arguments.append_range(engine_arguments);
  return std::string(trim_whitespace(
      std::format("CREATE TABLE IF NOT EXISTS {} ({}) ENGINE = {}{}({}) {}{}{} {}", name.to_sql(),
                  join_strings(elements, ", "), is_replicated() ? "Replicated" : "", engine,
                  join_strings(all_arguments, ", "), clauses, settings.empty() ? "" : " SETTINGS ",
                  format_assignments(settings), comment)));
}

std::string TableDdl::get_engine_argument(size_t index) const {
  if (index >= engine_arguments.size()) return "";
  auto tokens = tokenize_sql(engine_arguments[index]);
  return tokens.size() == 1 ? tokens[0].get_value() : engine_arguments[index];
}

std::string get_keeper_prefix(const TableDdl& ddl) {
  std::string keeper_path = tokenize_sql(ddl.replication_arguments.at(0)).front().get_value();
  size_t colon_index = keeper_path.starts_with('/') ? std::string::npos : keeper_path.find(":/");
  return colon_index == std::string::npos ? "" : keeper_path.substr(0, colon_index + 1);
}

std::string format_assignments(const Settings& settings) {
  return join_strings(settings, ", ",
                      [](const auto& setting) { return setting.first + " = " + setting.second; });
}

}  // namespace shunt::clickhouse
