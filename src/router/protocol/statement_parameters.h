#pragma once

#include <map>

#include "mysql/sql/lexer.h"
#include "router/protocol/messages.h"

namespace shunt::router {

// The parameter values that a client binds to one prepared statement. The methods that parse a
// packet throw ProtocolError.
class StatementParameters {
 public:
  explicit StatementParameters(size_t parameter_count = 0) : bindings_(parameter_count) {}

  // `body` is the part of COM_STMT_SEND_LONG_DATA or COM_STMT_EXECUTE after the statement ID.
  void add_long_data(std::string_view body, size_t max_bytes);
  void bind_values(std::string_view body);
  void clear_long_data();

  size_t size() const { return bindings_.size(); }
  // Returns an SQL literal with the value and type of parameter `index`. Throws PreconditionError
  // if a numeric parameter is not a valid number.
  std::string to_sql_literal(size_t index, mysql::SqlMode quoting) const;
  // Returns the body of a COM_STMT_EXECUTE that binds these values to the server's `statement_id`.
  std::string build_execute_body(uint32_t statement_id) const;

 private:
  struct Binding {
    FieldType type = FieldType::kNull;
    uint8_t flags = 0;
    std::optional<std::string> value;
  };

  std::vector<Binding> bindings_;
  bool has_types_ = false;
  std::map<size_t, std::string> long_data_;
  size_t long_data_bytes_ = 0;
};

}  // namespace shunt::router
