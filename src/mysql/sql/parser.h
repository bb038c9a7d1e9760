#pragma once

#include <span>

#include "base/error.h"
#include "mysql/sql/syntax.h"

namespace shunt::mysql {

constexpr int kMaxNestingDepth = 200;

class NestingDepthError : public PreconditionError {
  using PreconditionError::PreconditionError;
};

// Parses one SELECT, DELETE, UPDATE, INSERT ... SELECT or REPLACE ... SELECT. Throws
// PreconditionError for any unsupported syntax, so the returned tree represents the entire
// statement.
Statement parse_bulk_statement(std::string_view sql, SqlMode sql_mode = {});

// Like parse_bulk_statement(), but also accepts the syntax that applications send: VALUES,
// RETURNING, WITH, MATCH and `?` placeholders. `tokens` must be the result of tokenizing `sql`.
Statement parse_application_statement(std::string_view sql, std::span<const Token> tokens,
                                      SqlMode sql_mode);

// Parses a table name such as "t", "db.t" or "`quoted name`". Throws PreconditionError if `text` is
// not exactly one table name.
TableName parse_table_name(std::string_view text);

}  // namespace shunt::mysql
