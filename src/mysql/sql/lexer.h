#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shunt::mysql {

constexpr size_t kMaxStatementBytes = 1 << 20;
constexpr size_t kMaxTokenCount = 1 << 20;

// The sql_mode flags that affect token boundaries and operator precedence.
struct SqlMode {
  bool has_ansi_quotes = false;
  bool has_backslash_escapes = true;
  bool has_pipes_as_concat = false;

  static SqlMode parse(std::string_view sql_mode);
  bool operator==(const SqlMode&) const = default;
};

// A half-open range of byte offsets in the text of a statement.
struct Span {
  size_t begin = 0;
  size_t end = 0;

  std::string_view get_text(std::string_view text) const { return text.substr(begin, end - begin); }
};

struct Token {
  enum class Kind { kWord, kQuotedIdentifier, kString, kNumber, kVariable, kSymbol, kEnd };
  Kind kind = Kind::kEnd;
  Span span;
  // The source text of the token. A quoted identifier is stored without its quotes.
  std::string text;
  // The lower-case text of a kWord or kSymbol, for keyword matching. Empty for other kinds.
  std::string key;

  bool is_identifier() const { return kind == Kind::kWord || kind == Kind::kQuotedIdentifier; }
};

// Splits `sql` into tokens, omitting comments and appending a kEnd token. Throws PreconditionError
// if `sql` is malformed, is longer than `max_bytes` or contains an executable comment (/*! ... */).
std::vector<Token> tokenize(std::string_view sql, SqlMode sql_mode = {},
                            size_t max_bytes = kMaxStatementBytes);

// Returns the offset after the first occurrence of `phrase` in `sql`, or npos. `phrase` is a
// space-separated list of lower-case keywords. The text after the match is not scanned. Throws
// PreconditionError if the scanned text is malformed.
size_t find_phrase_end(std::string_view sql, SqlMode sql_mode, std::string_view phrase);

struct ServerVersion {
  bool is_mariadb = false;
  int version_id = 0;  // The version as an integer, such as 101104 for 10.11.4.
};

// Returns `sql` as a server of `version` interprets it. For each executable comment, either its
// delimiters or the entire comment is replaced by spaces. Throws PreconditionError if `sql` is
// malformed.
std::string expand_executable_comments(std::string_view sql, SqlMode sql_mode,
                                       ServerVersion version);

}  // namespace shunt::mysql
