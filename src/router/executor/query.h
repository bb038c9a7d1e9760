#pragma once

#include <algorithm>

#include "mysql/sql/syntax.h"
#include "mysql/sql/token_stream.h"
#include "router/protocol/backend_connection.h"

namespace shunt::router {

// One statement of a client, read once.
class Query {
 public:
  // `sql` has no /*! comments. Throws PreconditionError.
  Query(std::string sql, mysql::SqlMode quoting);

  const std::string& sql() const { return sql_; }
  std::span<const mysql::Token> tokens() const { return tokens_; }
  mysql::TokenStream words() const { return {sql_, tokens_}; }
  mysql::SqlMode quoting() const { return quoting_; }
  Query with_text(std::string sql) const { return {std::move(sql), quoting_}; }

  // It began with LOCAL, which sql() has lost.
  bool is_local() const { return local_; }
  bool is_select() const { return words().matches_token("select with ("); }
  bool handles_rows() const {
    return is_select() || words().matches_token("insert replace update delete do");
  }
  // Of one that handles rows. Null if the parser cannot read it, and then complaint() says why.
  const mysql::Statement* tree() const { return tree_ ? &*tree_ : nullptr; }
  const std::string& complaint() const { return complaint_; }

  // What a session knows and no one shard does.
  struct Facts {
    uint64_t last_insert_id = 0;
    int64_t row_count = -1;
    uint32_t connection_id = 0;
  };
  // With those in place of the calls that ask for them. Nothing if it has none.
  std::optional<Query> with_facts(const Facts& facts) const;
  bool calls(std::string_view function) const;
  // `key` is a word in lower case, or a symbol.
  size_t count(std::string_view key) const {
    return std::ranges::count(tokens_, key, &mysql::Token::key);
  }
  bool has(std::string_view key) const { return count(key) > 0; }
  Query with_values(const StatementParameters& parameters) const;

  // Becomes `sql`, if that differs only in the digits of whole numbers, which leaves the tree
  // right.
  bool take_numbers(std::string_view sql);

  // The statements of a text that may have several. Throws PreconditionError.
  static std::vector<std::string> split(std::string_view sql, mysql::SqlMode quoting);

 private:
  std::string sql_;
  mysql::SqlMode quoting_;
  std::vector<mysql::Token> tokens_;
  bool local_ = false;
  std::optional<mysql::Statement> tree_;
  std::string complaint_;
};

// A session's last few short statements. Applications send the same ones with other numbers, and
// those need not be parsed again.
class RecentQueries {
 public:
  static constexpr size_t kLongest = 300;

  // Good until the next call. Throws PreconditionError.
  const Query& read(std::string sql, mysql::SqlMode quoting);

 private:
  std::vector<Query> known_;
  size_t next_ = 0;  // To be replaced.
};

// A client's prepared statement.
struct PreparedQuery {
  uint32_t id = 0;
  Query query;
  StatementParameters parameters;
  std::vector<Field> fields;
};

}  // namespace shunt::router
