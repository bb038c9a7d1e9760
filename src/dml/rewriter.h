#pragma once

#include "dml/statement_info.h"

namespace shunt::dml {

// Returns the source text of each call to NOW() or another clock function in `statement`.
std::vector<std::string> get_clock_calls(const mysql::Statement& statement);

// Returns a normal form of `statement` that is independent of whitespace, comments, backticks, the
// letter case of names and keywords, and qualification with `database`.
std::string normalize_statement(const mysql::Statement& statement, mysql::SqlMode quoting,
                                const std::string& database);

// Builds the SQL of a chunk by editing the text of the user's statement. Thread-safe.
class Rewriter {
 public:
  // `statement_info` must outlive this object. `clock_values` has one value per element of
  // get_clock_calls(). The values are inlined as literals, because setting the session's
  // `timestamp` would also backdate the binary log events, which replicas would report as lag.
  Rewriter(const StatementInfo& statement_info, const std::vector<std::string>& clock_values);

  std::string build_chunk_sql(const mysql::ChunkKey& key, const mysql::KeyRange& range) const;
  // Returns the "FROM ... WHERE ..." clause of a DELETE, restricted to `range` of `key`.
  std::string build_from_where_sql(const mysql::ChunkKey& key, const mysql::KeyRange& range) const;

  // Returns the conjuncts of the WHERE clause that compare `column` with constants and can
  // therefore use its index, or an empty string if there are none.
  std::string extract_range_predicate(const mysql::Column& column) const;

 private:
  std::vector<mysql::TextEdit> build_range_edits(const mysql::ChunkKey& key,
                                                 const mysql::KeyRange& range) const;
  std::string render_span(mysql::Span span, std::vector<mysql::TextEdit> edits = {}) const;

  const StatementInfo& statement_info_;
  std::vector<mysql::TextEdit> clock_edits_;
};

}  // namespace shunt::dml
