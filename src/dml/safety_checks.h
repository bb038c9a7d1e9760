#pragma once

#include "dml/statement_info.h"

// Pure functions that determine whether running a statement in chunks is equivalent to running it
// as a single transaction.
namespace shunt::dml {

// Both functions throw PreconditionError if chunked execution could produce a different result.
// check_statement_syntax() uses only the syntax tree, and check_side_effects() also uses the
// schema.
void check_statement_syntax(const mysql::Statement& statement);
void check_side_effects(const StatementInfo& statement_info);

// Returns whether the statement can change `column` of the chunked table.
bool may_change_column(const StatementInfo& statement_info, const mysql::Column& column);

// Returns the reason why a chunk must not run twice, or nullopt if the statement is idempotent.
std::optional<std::string> find_non_idempotence_reason(const StatementInfo& statement_info);

// Returns the reason why the result depends on the row order, or nullopt if chunks may run in any
// order.
std::optional<std::string> find_ordering_reason(const StatementInfo& statement_info);

// Returns whether `expression` is a call to NOW() or another clock function.
bool is_clock_call(const mysql::Expr& expression);
// Returns whether `statement` calls a non-deterministic function such as RAND().
bool has_volatile_call(const mysql::Statement& statement);
// Returns whether `expression` has the same value for all rows and chunks of a job.
bool is_constant(const mysql::Expr& expression);

}  // namespace shunt::dml
