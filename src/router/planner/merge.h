#pragma once

#include "router/analyzer/route.h"
#include "router/protocol/response_writer.h"

namespace shunt::router {

// A SELECT for several shards. It has no parameters, and no stars if wants_columns() says so.
struct Scatter {
  const mysql::Statement& statement;
  const Route& route;
  const sharding::Catalog& catalog;
  std::string_view sql_mode;
  uint64_t select_limit = 0;  // The session's, for a query without LIMIT.
  // The columns as the client is to see them, if the statement's text was rewritten.
  std::vector<Field> fields;
};

// How the shards' answers become the one that a single server would give.
class Merge {
 public:
  virtual ~Merge() = default;

  virtual std::string shard_sql() const = 0;
  virtual std::string description() const = 0;
  // Writes the columns and rows. Returns the number of warnings.
  virtual uint16_t run(std::span<BackendConnection* const> links, RowEncoding encoding,
                       ResponseWriter& reply) = 0;
};

// `link` is to one of the shards, which tells the types of expressions. Throws PreconditionError.
std::unique_ptr<Merge> plan_merge(const Scatter& scatter, BackendConnection& link);

bool wants_columns(const mysql::Select& query);
// The statement with its stars written out, given its columns.
std::string with_columns(const mysql::Statement& statement, std::span<const Field> fields);

// The columns of a statement, by a server that checks it and does not run it.
std::vector<Field> describe(BackendConnection& link, std::string_view sql);

}  // namespace shunt::router
