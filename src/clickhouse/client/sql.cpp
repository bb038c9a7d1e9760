#include "clickhouse/client/sql.h"

#include <format>

#include "base/error.h"

namespace shunt::clickhouse {
namespace {

constexpr std::string_view kControlCharacters("\0\a\b\f\n\r\t\v", 8);
constexpr std::string_view kEscapeLetters = "0abfnrtv";

std::string quote_string(std::string_view text, char quote) {
  std::string result(1, quote);
  for (char c : text) {
    size_t escape_index = kControlCharacters.find(c);
    if (c == quote || c == '\\' || escape_index != std::string_view::npos) result += '\\';
    result += escape_index == std::string_view::npos ? c : kEscapeLetters[escape_index];
  }
  return result + quote;
}

bool is_quote(char c) { return c == '\'' || c == '`' || c == '"'; }

bool is_word_character(char c) {
  auto byte = static_cast<unsigned char>(c);
  return std::isalnum(byte) != 0 || c == '_' || c == '$' || byte >= 0x80;
}

// Returns the index one past the end of the quoted text or bracketed group that begins at
// `start_index`.
size_t find_closing_delimiter(std::string_view sql, size_t start_index) {
  int bracket_depth = 0;
  char quote = 0;
  for (size_t i = start_index; i < sql.size(); ++i) {
    char c = sql[i];
    if (quote == 0) {
      if (is_quote(c)) quote = c;
      if (c == '(' || c == '[') ++bracket_depth;
      if (c == ')' || c == ']') --bracket_depth;
    } else if (c == '\\' || (c == quote && sql.substr(i + 1).starts_with(quote))) {
      ++i;
    } else if (c == quote) {
      quote = 0;
    }
    if (bracket_depth == 0 && quote == 0) return i + 1;
  }
  throw PreconditionError("unterminated quote or bracket at offset {} in: {}", start_index, sql);
}

}  // namespace

std::string quote_literal(std::string_view text) { return quote_string(text, '\''); }
std::string quote_identifier(std::string_view name) { return quote_string(name, '`'); }

std::string unescape_string(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\\' || i + 1 == text.size()) {
      result += text[i];
      continue;
    }
    size_t escape_index = kEscapeLetters.find(text[++i]);
    result += escape_index == std::string_view::npos ? text[i] : kControlCharacters[escape_index];
  }
  return result;
}

bool Token::is_keyword(std::string_view keyword) const {
  return to_lowercase(text) == to_lowercase(keyword);
}

std::string Token::get_value() const {
  if (kind == Kind::kWord || kind == Kind::kSymbol) return std::string(text);
  std::string_view inner_text = text.substr(1, text.size() - 2);
  if (kind == Kind::kGroup) return std::string(inner_text);
  // Each doubled quote is rewritten as a backslash escape, which unescape_string() decodes.
  std::string escaped_text;
  for (size_t i = 0; i < inner_text.size(); ++i) {
    if (inner_text[i] == '\\' || inner_text[i] == text[0]) {
      escaped_text += '\\';
      ++i;
    }
    escaped_text += inner_text[i];
  }
  return unescape_string(escaped_text);
}

std::vector<Token> tokenize_sql(std::string_view sql) {
  std::vector<Token> tokens;
  for (size_t start_index = 0, end_index = 1; start_index < sql.size(); start_index = end_index++) {
    char c = sql[start_index];
    auto kind = Token::Kind::kSymbol;
    if (std::isspace(static_cast<unsigned char>(c)) != 0) continue;
    if (is_word_character(c)) {
      kind = Token::Kind::kWord;
      while (end_index < sql.size() && is_word_character(sql[end_index])) ++end_index;
    } else if (is_quote(c)) {
      kind = c == '\'' ? Token::Kind::kString : Token::Kind::kQuotedName;
      end_index = find_closing_delimiter(sql, start_index);
    } else if (c == '(' || c == '[') {
      kind = Token::Kind::kGroup;
      end_index = find_closing_delimiter(sql, start_index);
    }
    tokens.push_back({kind, sql.substr(start_index, end_index - start_index)});
  }
  return tokens;
}

std::vector<std::string> split_list(std::string_view sql) {
  std::vector<std::string> elements;
  const char* element_start = sql.begin();
  for (const Token& token : tokenize_sql(sql)) {
    if (token.text != ",") continue;
    elements.emplace_back(trim_whitespace({element_start, token.text.begin()}));
    element_start = token.text.end();
  }
  if (auto last_element = trim_whitespace({element_start, sql.end()}); !last_element.empty())
    elements.emplace_back(last_element);
  return elements;
}

ExpressionRefs find_expression_refs(std::string_view expression) {
  ExpressionRefs refs;
  for (std::vector<std::string_view> pending_expressions = {expression};
       !pending_expressions.empty();) {
    auto tokens = tokenize_sql(pending_expressions.back());
    pending_expressions.pop_back();
    for (size_t i = 0; i < tokens.size(); ++i) {
      const Token& token = tokens[i];
      if (token.kind == Token::Kind::kGroup) {
        pending_expressions.push_back(token.text.substr(1, token.text.size() - 2));
      } else if (token.kind == Token::Kind::kWord || token.kind == Token::Kind::kQuotedName) {
        bool is_function_call = i + 1 < tokens.size() && tokens[i + 1].text.starts_with('(');
        (is_function_call ? refs.function_names : refs.column_names).push_back(token.get_value());
      }
    }
  }
  return refs;
}

TableName TableName::parse(std::string_view text) {
  std::vector<std::string> name_components(1);
  for (const Token& token : tokenize_sql(text)) {
    if (token.text == ".") {
      name_components.emplace_back();
    } else {
      name_components.back() +=
          token.kind == Token::Kind::kQuotedName ? token.get_value() : token.text;
    }
  }
  bool has_unquoted_space =
      trim_whitespace(text).contains(' ') && text.find_first_of("`\"") == std::string::npos;
  if (name_components.size() != 2 || name_components[0].empty() || name_components[1].empty() ||
      has_unquoted_space) {
    throw PreconditionError(
        "invalid table name '{}': expected DATABASE.TABLE; quote a name that contains dots or "
        "spaces with backticks",
        text);
  }
  return {name_components[0], name_components[1]};
}

std::string TableName::build_filter_sql(std::string_view table_column) const {
  return std::format("database = {} AND {} = {}", quote_literal(database), table_column,
                     quote_literal(table));
}

}  // namespace shunt::clickhouse
