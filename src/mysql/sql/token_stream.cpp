#include "mysql/sql/token_stream.h"

#include <format>

#include "base/error.h"
#include "base/strings.h"

namespace shunt::mysql {
namespace {

// Returns true if `word` is a reserved word that can follow an identifier or an expression, or
// start a clause.
bool is_reserved_word(std::string_view word) {
  static const auto reserved_words = split_string(
      "and as asc between by case collate cross desc distinct div else except for force from group "
      "having ignore in inner intersect into is join left like limit lock mod natural not on or "
      "order partition regexp returning right rlike select separator set straight_join then union "
      "use using values when where window with xor",
      ' ');
  return std::ranges::binary_search(reserved_words, word);
}

}  // namespace

const Token& TokenStream::peek_token(size_t lookahead) const {
  return tokens_[std::min(position_ + lookahead, tokens_.size() - 1)];
}

const Token& TokenStream::consume_token() {
  if (peek_token().kind == Token::Kind::kEnd) throw_syntax_error("another token");
  return tokens_[position_++];
}

bool TokenStream::matches_token(std::string_view keys, size_t lookahead) const {
  return is_in_word_list(peek_token(lookahead).key, keys);
}

bool TokenStream::accept_token(std::string_view keys) {
  if (!matches_token(keys)) return false;
  ++position_;
  return true;
}

bool TokenStream::accept_phrase(std::string_view keys) {
  if (!keys.starts_with(peek_token().key) || peek_token().key.empty()) return false;
  size_t token_count = 0;
  for (std::string_view key : split_string(keys, ' ')) {
    if (peek_token(token_count++).key != key) return false;
  }
  position_ += token_count;
  return true;
}

void TokenStream::expect_token(std::string_view keys) {
  if (!accept_token(keys)) throw_syntax_error("'" + replace_all(keys, " ", "' or '") + "'");
}

void TokenStream::expect_end() {
  if (peek_token().kind != Token::Kind::kEnd) throw_syntax_error("the end of the statement");
}

bool TokenStream::matches_identifier() const {
  return peek_token().is_identifier() && !is_reserved_word(peek_token().key);
}

std::string TokenStream::parse_identifier() {
  bool is_qualified = position_ > 0 && tokens_[position_ - 1].key == ".";
  if (!(is_qualified ? peek_token().is_identifier() : matches_identifier()))
    throw_syntax_error("an identifier");
  return consume_token().text;
}

TableName TokenStream::parse_table_name() {
  std::string first_name = parse_identifier();
  return accept_token(".") ? TableName{first_name, parse_identifier()} : TableName{"", first_name};
}

std::vector<std::string> TokenStream::parse_identifier_list() {
  std::vector<std::string> names;
  expect_token("(");
  while (!accept_token(")")) {
    if (!names.empty()) expect_token(",");
    names.push_back(parse_identifier());
  }
  return names;
}

// Skips a type name or a window specification. Neither references a table, so a SELECT inside is a
// syntax error.
void TokenStream::skip_to_closing_parenthesis() {
  for (int depth = 0; depth > 0 || !matches_token(")"); consume_token()) {
    if (matches_token("select")) throw_syntax_error("')'");
    depth += matches_token("(") ? 1 : matches_token(")") ? -1 : 0;
  }
}

void TokenStream::throw_syntax_error(std::string_view expected) const {
  if (peek_token().kind == Token::Kind::kEnd)
    throw PreconditionError("unexpected end of the SQL: expected {}", expected);
  const std::string excerpt = std::format("{:.40}", sql_.substr(peek_token().span.begin, 160));
  throw PreconditionError("cannot parse the SQL near '{}': expected {}",
                          replace_all(excerpt, "\u00a0", "<no-break space>"), expected);
}

}  // namespace shunt::mysql
