#pragma once

#include "mysql/sql/token_stream.h"
#include "router/protocol/backend_connection.h"
#include "sharding/metadata/catalog.h"

namespace shunt::router {

// What a client has SET. One shard evaluates each statement, and the others get the values.
class Settings {
 public:
  // Throws PreconditionError.
  Settings(const sharding::Catalog& catalog, const HandshakeResponse& login);

  struct Assigned {
    std::string variable;
    std::string value;  // As SQL. Empty where the statement does not name the variable.
  };
  // The variables of the SET statement that `words` is within. Throws PreconditionError for one
  // that the router cannot carry.
  static std::vector<Assigned> assigned(mysql::TokenStream words, const sharding::Catalog& catalog);
  // Reads them from the link that has run it. Throws PreconditionError, having kept none.
  void read_back(const std::vector<std::string>& variables, BackendConnection& link);
  void set_role(std::string sql);

  uint64_t version() const { return version_; }
  // The statements that bring a link from that version to this one. 0 is a new link's.
  std::vector<std::string> since(uint64_t version) const;

  const std::string& sql_mode() const { return sql_mode_; }
  mysql::SqlMode quoting() const { return quoting_; }
  bool autocommit() const { return autocommit_; }
  bool speaks_utf8() const { return utf8_; }
  uint64_t select_limit() const { return select_limit_; }
  bool is_serializable() const { return serializable_; }
  // The value that the client has set, or `otherwise`.
  std::string_view literal(const std::string& variable, std::string_view otherwise) const;

 private:
  struct Value {
    uint64_t version = 0;
    std::string literal;
  };

  void keep(const std::string& variable, const std::string& literal, const std::string& text);

  std::map<std::string, Value> values_;
  Value role_;
  uint64_t version_ = 0;
  std::string sql_mode_;
  mysql::SqlMode quoting_;
  bool autocommit_ = true;
  bool utf8_ = true;
  bool serializable_ = false;
  uint64_t select_limit_ = 0;
};

}  // namespace shunt::router
