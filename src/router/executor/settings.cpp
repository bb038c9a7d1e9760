#include "router/executor/settings.h"

#include <algorithm>
#include <array>
#include <format>

#include "base/strings.h"
#include "router/analyzer/route.h"
#include "sharding/metadata/shard_metadata.h"

namespace shunt::router {
namespace {

// In these a quote or a backslash can be a part of another character.
constexpr std::string_view kUnreadableCharsets =
    "big5 cp932 gb18030 gbk sjis ucs2 utf16 utf16le utf32";
constexpr std::array kTheirCollations = {1, 84, 95, 96, 248, 249, 250, 28, 87, 13, 88};

constexpr std::string_view kRoutersVariables =
    "auto_increment_increment auto_increment_offset completion_type gtid_next identity insert_id "
    "last_insert_id pseudo_thread_id rand_seed1 rand_seed2";
// Stands for `timestamp = DEFAULT`, which must not be read back as an instant.
constexpr std::string_view kRunningClock = "running clock";

bool is_utf8(int collation) {
  return std::ranges::contains(std::array{33, 45, 46, 63, 76, 83}, collation) || collation >= 192;
}

void check_value(const std::string& variable, const std::string& text) {
  if (variable.starts_with("character_set_") && is_in_word_list(text, kUnreadableCharsets)) {
    throw PreconditionError("the router does not speak the character set {}; use utf8mb4", text);
  }
  if (variable == "sql_mode" && (text.contains("ORACLE") || text.contains("MSSQL") ||
                                 text.contains("EMPTY_STRING_IS_NULL"))) {
    throw PreconditionError(
        "the router does not read SQL in the modes ORACLE, MSSQL and EMPTY_STRING_IS_NULL");
  }
}

std::string variable_at(mysql::TokenStream& words) {
  if (words.peek_token().kind != mysql::Token::Kind::kVariable)
    return to_lowercase(words.parse_identifier());
  std::string name = to_lowercase(words.consume_token().text);
  if (name == "@") throw PreconditionError("write a user variable's name without quotes");
  for (std::string_view prefix : {"@@session.", "@@local.", "@@"}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

// Passes a value, up to the comma or the end, and returns it.
std::string skip_value(mysql::TokenStream& words, const sharding::Catalog& catalog) {
  const mysql::Token* first = &words.peek_token();
  while (!words.is_at_end() && !words.matches_token(", ;")) {
    if (words.consume_token().key != "(") continue;
    for (int open = 1; open > 0; words.consume_token())
      open += words.matches_token("(") ? 1 : words.matches_token(")") ? -1 : 0;
  }
  if (mentions_the_map({first, &words.peek_token()}, catalog)) {
    throw PreconditionError("SET would see one shard's rows; SELECT the value, and then set it");
  }
  return std::string(
      mysql::Span{first->span.begin, std::max(first->span.begin, words.get_previous_token_end())}
          .get_text(words.get_sql()));
}

std::string literal_of(const Field& field, const Cell& value) {
  if (!value) return "NULL";
  std::string text(*value);
  if (field.type == FieldType::kDouble) return text.contains("e") ? text : text + "e0";
  return is_integer(field.type) || field.type == FieldType::kDecimal ? text
                                                                     : mysql::quote_literal(text);
}

}  // namespace

Settings::Settings(const sharding::Catalog& catalog, const HandshakeResponse& login)
    : utf8_(is_utf8(login.collation)) {
  if (std::ranges::contains(kTheirCollations, login.collation)) {
    throw PreconditionError("the router does not speak this client's character set; use utf8mb4");
  }
  std::string mode = catalog.sql_mode;
  if ((login.capabilities & kClientIgnoreSpace) != 0)
    mode += mode.empty() ? "IGNORE_SPACE" : ",IGNORE_SPACE";
  check_value("sql_mode", mode);
  keep("sql_mode", mysql::quote_literal(mode), mode);
  const std::string all_rows = std::to_string(~uint64_t{0});
  keep("sql_select_limit", all_rows, all_rows);
  keep("autocommit", "1", "1");
  keep("completion_type", "'NO_CHAIN'", "");
  keep("timestamp", "DEFAULT", "");
  // A shard's rows may wait long for their turn in a merge.
  keep("net_write_timeout", "86400", "");
}

std::vector<Settings::Assigned> Settings::assigned(mysql::TokenStream words,
                                                   const sharding::Catalog& catalog) {
  if (words.accept_phrase("session transaction") || words.accept_phrase("local transaction")) {
    const std::string prefix = catalog.server_release.is_mariadb ? "tx_" : "transaction_";
    return {{prefix + "isolation"}, {prefix + "read_only"}};
  }
  std::vector<Assigned> variables;
  do {
    if (words.matches_token("global persist persist_only password statement default resource")) {
      throw PreconditionError("SET {} is not carried to the shards; run it on each",
                              words.peek_token().text);
    }
    words.accept_token("session local");
    if (words.accept_token("names charset character char")) {
      variables.insert(
          variables.end(),
          {{"character_set_client"}, {"character_set_results"}, {"collation_connection"}});
      skip_value(words, catalog);
    } else {
      const std::string variable = variable_at(words);
      if (is_in_word_list(variable, kRoutersVariables) ||
          variable.substr(1).starts_with(sharding::kInternalPrefix) ||
          (variable[0] != '@' && variable.contains("."))) {
        throw PreconditionError("{} cannot be set through the router", variable);
      }
      words.expect_token("= :=");
      const bool resets = variable == "timestamp" &&
                          (words.matches_token("default") || words.peek_token().text == "0");
      variables.push_back(
          {resets ? std::string(kRunningClock) : variable, skip_value(words, catalog)});
    }
  } while (words.accept_token(","));
  return variables;
}

void Settings::read_back(const std::vector<std::string>& variables, BackendConnection& link) {
  constexpr size_t kFacts = 4;
  const std::string items = join_strings(variables, ", ", [](const std::string& name) {
    const std::string sql = name == kRunningClock ? "0"
                            : name[0] == '@'      ? name
                                                  : "@@session." + mysql::quote_identifier(name);
    return std::format("{0}, HEX({0}), CHARSET({0}), COLLATION({0})", sql);
  });
  link.send_request(Command::kQuery, "SELECT " + items + " LIMIT 1");
  const std::vector<Field> fields = link.read_header();
  const std::string row(link.read_row().value_or(""));
  link.drain_responses();
  std::vector<Cell> cells;
  split_row(row, fields, RowEncoding::kText, cells);
  auto fact = [&](size_t i, size_t which) {
    return std::string(cells[kFacts * i + which].value_or(""));
  };
  // Results in a wide character set have zeros between their letters.
  for (size_t i = 0; i < variables.size(); ++i) {
    check_value(variables[i], replace_all(fact(i, 0), {"\0", 1}, ""));
  }
  for (size_t i = 0; i < variables.size(); ++i) {
    const Field& field = fields[kFacts * i];
    std::string literal = literal_of(field, cells[kFacts * i]);
    if (variables[i][0] == '@' && cells[kFacts * i] && field.type > FieldType::kDecimal) {
      literal = std::format("_{} X'{}' COLLATE `{}`", fact(i, 2), fact(i, 1), fact(i, 3));
    }
    if (variables[i] == kRunningClock) {
      keep("timestamp", "DEFAULT", "");
    } else {
      keep(variables[i], literal, fact(i, 0));
    }
  }
}

void Settings::keep(const std::string& variable, const std::string& literal,
                    const std::string& text) {
  values_[variable] = {++version_, literal};
  if (variable == "autocommit") autocommit_ = text != "0";
  if (variable == "character_set_client") utf8_ = text.starts_with("utf8") || text == "binary";
  if (is_in_word_list(variable, "tx_isolation transaction_isolation"))
    serializable_ = text == "SERIALIZABLE";
  if (variable == "sql_select_limit") select_limit_ = std::stoull(text);
  if (variable != "sql_mode") return;
  sql_mode_ = text;
  quoting_ = mysql::SqlMode::parse(text);
}

void Settings::set_role(std::string sql) { role_ = {++version_, std::move(sql)}; }

std::string_view Settings::literal(const std::string& variable, std::string_view otherwise) const {
  const auto found = values_.find(variable);
  return found == values_.end() ? otherwise : found->second.literal;
}

std::vector<std::string> Settings::since(uint64_t version) const {
  std::vector<std::string> statements;
  if (role_.version > version) statements.push_back(role_.literal);
  std::map<uint64_t, std::string> changes;
  for (const auto& [variable, value] : values_) {
    if (value.version <= version) continue;
    changes[value.version] =
        (variable[0] == '@' ? variable : "SESSION " + mysql::quote_identifier(variable)) + " = " +
        value.literal;
  }
  if (!changes.empty()) {
    statements.push_back("SET " +
                         join_strings(changes, ", ", [](auto& each) { return each.second; }));
  }
  return statements;
}

}  // namespace shunt::router
