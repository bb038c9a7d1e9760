#pragma once

#include "router/analyzer/reach.h"

namespace shunt::router {

// Where a statement runs.
struct Route {
  enum class Kind {
    kAnywhere,  // It needs no table, or only shared ones.
    kHome,      // Unsharded tables, on this router's own shard.
    kOne,
    kMany,    // A SELECT whose results are merged.
    kSplit,   // A write of which several shards each do their share.
    kShared,  // A write to a shared table, on every shard.
  };
  // Whether an INSERT makes the AUTO_INCREMENT value that the server reports.
  enum class Counting { kNo, kYes, kUnknown };
  struct Place {
    sharding::ShardId shard{};
    bool counted = false;  // The server may make its AUTO_INCREMENT value.
  };

  Kind kind = Kind::kAnywhere;
  std::vector<sharding::ShardId> shards;  // The first two kinds leave them to the session.
  bool writes = false;
  std::vector<std::string> tables;
  Counting counting = Counting::kNo;
  std::vector<mysql::TextEdit> splices;  // To be made in its text.
  // Of kMany: the columns in it that have no value on two shards.
  std::vector<const mysql::Expr*> key_columns;
  bool takes_named_lock = false;
  bool locks = false;         // Rows, though it may not write.
  bool at_once = false;       // Its shards work side by side.
  std::vector<Place> places;  // Of an INSERT's values.
  // Of several shards: the use of a table that all others follow by the key.
  std::optional<Reach::Use> anchor;

  bool is_spread() const { return kind == Kind::kSplit || kind == Kind::kShared; }
};

// Throws PreconditionError for a statement that would give a wrong or partial answer.
Route route(const mysql::Statement& statement, const sharding::Catalog& catalog, Keys& keys);

// The value of a LIMIT. Throws PreconditionError.
uint64_t row_count(std::string_view digits);

// All routers must go to one server for named locks and sequences. This sends a statement there if
// it uses one, and no table.
void send_to_keeper(Route& route, std::span<const mysql::Token> tokens,
                    const sharding::ShardMap& map);

// Whether the tokens may name something that only route() may decide about.
bool mentions_the_map(std::span<const mysql::Token> tokens, const sharding::Catalog& catalog);

}  // namespace shunt::router
