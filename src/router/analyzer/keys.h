#pragma once

#include <unordered_map>

#include "mysql/sql/syntax.h"
#include "sharding/metadata/catalog.h"

namespace shunt::router {

// Tells which shard owns a text that the map does not list byte for byte. Only a server knows what
// its collation and the client's character set make of it. For one session.
class TextKeys {
 public:
  struct Answer {
    sharding::ShardId owner{};
    size_t length = 0;
  };
  using Ask = std::function<mysql::QueryResult(const std::string& sql)>;

  explicit TextKeys(Ask ask) : ask_(std::move(ask)) {}

  Answer find(const sharding::MappedTable& table, const std::string& literal);
  // When the map, the tables or the session's settings change.
  void forget() { known_.clear(); }

 private:
  Ask ask_;
  std::unordered_map<std::string, Answer> known_;
};

// Reads the constants of one statement as values of sharding keys. Where it cannot be sure how a
// server would take one, it says so.
class Keys {
 public:
  using Parameter = std::function<std::string(int ordinal)>;  // Gives its literal.

  Keys(std::string_view sql, Parameter parameter, TextKeys& texts)
      : sql_(sql), parameter_(std::move(parameter)), texts_(texts) {}

  // The SQL of a literal or parameter, with its sign. Nothing for any other expression.
  std::optional<std::string> constant(const mysql::Expr& expr) const;
  bool is_null(const mysql::Expr& expr) const;
  // The numbers, if the key is compared with each of them exactly.
  std::optional<std::vector<sharding::Decimal>> numbers(const sharding::KeyColumn& key,
                                                        std::span<const mysql::Expr> exprs) const;
  // The shards with the rows whose key equals one of them.
  std::optional<sharding::ShardSet> matching(const sharding::MappedTable& table,
                                             std::span<const mysql::Expr> exprs);
  // The shard for a row that is given this key, or none. Throws PreconditionError.
  sharding::ShardId storing(const sharding::MappedTable& table, const mysql::Expr* expr);

 private:
  std::optional<TextKeys::Answer> text(const sharding::MappedTable& table,
                                       const std::string& literal);

  std::string_view sql_;
  Parameter parameter_;
  TextKeys& texts_;
};

}  // namespace shunt::router
