#include "mysql/sql/lexer.h"

#include <format>

#include "base/error.h"
#include "base/strings.h"

namespace shunt::mysql {
namespace {

bool is_digit(char character) { return character >= '0' && character <= '9'; }

bool is_identifier_character(char character) {
  auto byte = static_cast<unsigned char>(character);
  return byte >= 0x80 || std::isalnum(byte) != 0 || character == '_' || character == '$';
}

class Lexer {
 public:
  Lexer(std::string_view sql, SqlMode sql_mode) : sql_(sql), sql_mode_(sql_mode) {}

  std::vector<Token> read_tokens() {
    tokens_.reserve(16);
    while (skip_to_next_token()) {
      if (tokens_.size() == kMaxTokenCount) {
        throw PreconditionError(
            "the statement has more than {} tokens; split it into smaller statements",
            kMaxTokenCount);
      }
      size_t begin = position_;
      Token token{
          scan_token(), {begin, position_}, std::string(sql_.substr(begin, position_ - begin))};
      if (token.kind == Kind::kWord || token.kind == Kind::kSymbol)
        token.key = to_lowercase(token.text);
      if (token.kind == Kind::kQuotedIdentifier) {
        std::string quote = token.text.substr(0, 1);
        token.text = replace_all(token.text.substr(1, token.text.size() - 2), quote + quote, quote);
      }
      tokens_.push_back(std::move(token));
    }
    tokens_.push_back({Kind::kEnd, {sql_.size(), sql_.size()}});
    return std::move(tokens_);
  }

  size_t find_phrase_end(std::string_view phrase) {
    const std::string expected_suffix = std::format(" {}", phrase);
    for (std::string scanned_words; skip_to_next_token();) {
      const size_t begin = position_;
      scanned_words += scan_token() == Kind::kWord
                           ? " " + to_lowercase(sql_.substr(begin, position_ - begin))
                           : " ?";
      if (scanned_words.ends_with(expected_suffix)) return position_;
    }
    return std::string_view::npos;
  }

  std::string expand_executable_comments(ServerVersion version) {
    std::string text(sql_);
    auto fill_with_spaces = [&](size_t end) {
      for (; position_ < end; ++position_) text[position_] = ' ';
    };
    bool is_in_comment = false;
    while (position_ < sql_.size()) {
      if (is_in_comment && matches_text("*/")) {
        fill_with_spaces(position_ + 2);
        is_in_comment = false;
      } else if (matches_text("/*!") || matches_text("/*M!") || matches_text("/*T!")) {
        if (is_in_comment)
          throw PreconditionError(
              "nested /*! comment at offset {} of the SQL; executable comments cannot be nested",
              position_);
        const size_t body_begin = find_executable_body(version);
        is_in_comment = body_begin != 0;
        fill_with_spaces(is_in_comment ? body_begin : find_comment_end());
      } else if (!skip_space_or_comment()) {
        scan_token();
      }
    }
    if (is_in_comment)
      throw PreconditionError("unterminated /*! comment at the end of the SQL; close it with */");
    return text;
  }

 private:
  using Kind = Token::Kind;

  // Returns the offset of the body of the executable comment at `position_`, or 0 if a server of
  // `version` ignores the comment.
  size_t find_executable_body(ServerVersion version) const {
    const size_t marker_length = peek_character(2) == '!' ? 3 : 4;
    size_t digit_count = 0;
    int min_version_id = 0;
    while (digit_count < 6 && is_digit(peek_character(marker_length + digit_count))) {
      min_version_id = min_version_id * 10 + peek_character(marker_length + digit_count++) - '0';
    }
    if (digit_count < 5) digit_count = 0, min_version_id = 0;
    const bool is_mysql_only =
        marker_length == 3 && min_version_id >= 50700 && min_version_id <= 99999;
    const bool is_for_this_flavor =
        version.is_mariadb ? peek_character(2) != 'T' && !is_mysql_only : marker_length == 3;
    return is_for_this_flavor && min_version_id <= version.version_id
               ? position_ + marker_length + digit_count
               : 0;
  }

  size_t find_comment_end() const {
    const size_t end = sql_.find("*/", position_ + 2);
    if (end == std::string_view::npos)
      throw PreconditionError("unterminated /* comment at offset {} of the SQL; close it with */",
                              position_);
    return end + 2;
  }

  char peek_character(size_t lookahead = 0) const {
    return position_ + lookahead < sql_.size() ? sql_[position_ + lookahead] : '\0';
  }
  bool matches_text(std::string_view text) const {
    return sql_.substr(position_).starts_with(text);
  }
  void skip_while(bool (*predicate)(char)) {
    while (predicate(peek_character())) ++position_;
  }

  bool skip_space_or_comment() {
    if (std::isspace(static_cast<unsigned char>(peek_character())) != 0) {
      ++position_;
    } else if (matches_text("#") ||
               (matches_text("--") &&
                std::isgraph(static_cast<unsigned char>(peek_character(2))) == 0 &&
                !is_identifier_character(peek_character(2)))) {
      position_ = std::min(sql_.find('\n', position_), sql_.size());
    } else if (!matches_text("/*")) {
      return false;
    } else if (matches_text("/*!") || matches_text("/*M!") || matches_text("/*T!")) {
      throw PreconditionError(
          "executable comments (/*! ... */) are not supported, because their effect depends on the "
          "server version; remove the comment delimiters");
    } else {
      position_ = find_comment_end();
    }
    return true;
  }

  // Skips whitespace and comments. Returns false if no token follows.
  bool skip_to_next_token() {
    while (position_ < sql_.size()) {
      if (!skip_space_or_comment()) return true;
    }
    return false;
  }

  Kind scan_token() {
    const char character = peek_character();
    if (character == '`' || (character == '"' && sql_mode_.has_ansi_quotes))
      return scan_quoted_token(Kind::kQuotedIdentifier);
    if (character == '\'' || character == '"') return scan_quoted_token(Kind::kString);
    if (character == '@') {
      skip_while([](char next_character) {
        return next_character == '@' || next_character == '.' ||
               is_identifier_character(next_character);
      });
      return Kind::kVariable;
    }
    // In `t.1e3`, the dot is a qualifier separator and `1e3` is an identifier, not a number.
    bool is_adjacent = !tokens_.empty() && tokens_.back().span.end == position_;
    bool is_in_qualified_name = is_adjacent && (character == '.' ? tokens_.back().is_identifier()
                                                                 : tokens_.back().key == ".");
    if (!is_in_qualified_name &&
        (is_digit(character) || (character == '.' && is_digit(peek_character(1)))) &&
        scan_number()) {
      return Kind::kNumber;
    }
    if (is_identifier_character(character)) {
      skip_while(is_identifier_character);
      return Kind::kWord;
    }
    for (std::string_view symbol :
         {"<=>", "->>", "<=", ">=", "<>", "!=", "<<", ">>", "&&", "||", ":=", "->"}) {
      if (!matches_text(symbol)) continue;
      position_ += symbol.size();
      return Kind::kSymbol;
    }
    ++position_;
    return Kind::kSymbol;
  }

  Kind scan_quoted_token(Kind kind) {
    const size_t begin = position_;
    const char quote = sql_[position_++];
    for (; position_ < sql_.size(); ++position_) {
      if (peek_character() == '\\' && kind == Kind::kString && sql_mode_.has_backslash_escapes) {
        ++position_;
      } else if (peek_character() == quote && (++position_, peek_character() != quote)) {
        return kind;
      }
    }
    throw PreconditionError("unterminated {0} quote at offset {1} of the SQL; add the closing {0}",
                            quote, begin);
  }

  // Consumes a numeric literal. Returns false without advancing if the text is an identifier that
  // starts with digits.
  bool scan_number() {
    const size_t begin = position_;
    if (matches_text("0x") || matches_text("0b")) {
      position_ += 2;
      skip_while(
          [](char character) { return std::isxdigit(static_cast<unsigned char>(character)) != 0; });
    }
    skip_while(is_digit);
    const size_t integer_end = position_;
    if (peek_character() == '.') {
      ++position_;
      skip_while(is_digit);
    }
    size_t sign_length = peek_character(1) == '-' || peek_character(1) == '+' ? 1 : 0;
    if ((peek_character() == 'e' || peek_character() == 'E') &&
        is_digit(peek_character(1 + sign_length))) {
      position_ += 1 + sign_length;
      skip_while(is_digit);
    }
    if (position_ == integer_end && is_identifier_character(peek_character())) position_ = begin;
    return position_ != begin;
  }

  std::string_view sql_;
  SqlMode sql_mode_;
  size_t position_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

SqlMode SqlMode::parse(std::string_view sql_mode) {
  return {sql_mode.contains("ANSI_QUOTES"), !sql_mode.contains("NO_BACKSLASH_ESCAPES"),
          sql_mode.contains("PIPES_AS_CONCAT")};
}

std::vector<Token> tokenize(std::string_view sql, SqlMode sql_mode, size_t max_bytes) {
  if (sql.size() > max_bytes)
    throw PreconditionError(
        "the statement has {} bytes, which exceeds the limit of {} MiB; split it into smaller "
        "statements",
        sql.size(), max_bytes >> 20);
  return Lexer(sql, sql_mode).read_tokens();
}

size_t find_phrase_end(std::string_view sql, SqlMode sql_mode, std::string_view phrase) {
  return Lexer(sql, sql_mode).find_phrase_end(phrase);
}

std::string expand_executable_comments(std::string_view sql, SqlMode sql_mode,
                                       ServerVersion version) {
  return Lexer(sql, sql_mode).expand_executable_comments(version);
}

}  // namespace shunt::mysql
