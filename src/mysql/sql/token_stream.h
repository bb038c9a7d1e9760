#pragma once

#include <span>

#include "mysql/sql/dialect.h"
#include "mysql/sql/lexer.h"

namespace shunt::mysql {

// A read position in the tokens of a statement. The SQL text and the tokens must outlive it.
//
// A `keys` parameter is a space-separated list of lower-case keywords or symbols. Methods that
// require a token throw PreconditionError if it is missing.
class TokenStream {
 public:
  TokenStream(std::string_view sql, std::span<const Token> tokens) : sql_(sql), tokens_(tokens) {}

  const Token& peek_token(size_t lookahead = 0) const;
  const Token& consume_token();
  const Token& get_previous_token() const { return tokens_[position_ - 1]; }
  size_t get_previous_token_end() const { return get_previous_token().span.end; }
  bool is_at_end() const { return peek_token().kind == Token::Kind::kEnd; }
  // Returns true if the token at offset `lookahead` matches any of `keys`.
  bool matches_token(std::string_view keys, size_t lookahead = 0) const;
  // Consumes the next token and returns true if it matches any of `keys`.
  bool accept_token(std::string_view keys);
  // Consumes the next tokens and returns true if they match all of `keys`, in order.
  bool accept_phrase(std::string_view keys);
  // Consumes the next token, which must match one of `keys`.
  void expect_token(std::string_view keys);
  void expect_end();
  bool matches_identifier() const;
  std::string parse_identifier();
  TableName parse_table_name();
  std::vector<std::string> parse_identifier_list();
  void skip_to_closing_parenthesis();
  [[noreturn]] void throw_syntax_error(std::string_view expected) const;

  std::string_view get_sql() const { return sql_; }
  // Returns the SQL text from the next token to the end.
  std::string_view get_remaining_sql() const { return sql_.substr(peek_token().span.begin); }

 private:
  std::string_view sql_;
  std::span<const Token> tokens_;
  size_t position_ = 0;
};

}  // namespace shunt::mysql
