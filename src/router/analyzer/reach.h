#pragma once

#include "router/analyzer/keys.h"

namespace shunt::router {

// Works out, for each use of a sharded table in a statement, which shards hold rows that can matter
// to the result. It errs only towards more shards.
class Reach {
 public:
  struct Use {
    const mysql::TableRef* ref = nullptr;
    const sharding::MappedTable* table = nullptr;
    const mysql::Select* query = nullptr;  // Whose joins have it.
    sharding::ShardSet shards;
  };

  // Throws PreconditionError, and SqlError for a table that does not exist.
  Reach(const mysql::Statement& statement, const sharding::Catalog& catalog, Keys& keys);

  const std::vector<Use>& uses() const { return uses_; }
  sharding::ShardSet shards() const;
  const std::vector<std::string>& tables() const { return tables_; }  // Of any kind.
  const std::string& unsharded_table() const { return unsharded_; }   // One of them, or empty.

  // A use such that each row of the query's joins has one row of it, and needs only that row's
  // shard. Then the shards' results add up to the whole. Null if there is none.
  const Use* anchor(const mysql::Select& query) const;
  // The use in the query whose key this is, or null.
  const Use* key_of(const mysql::Expr& column, const mysql::Select& query) const;

  // Notes a table that the statement names outside its joins. Null unless it is in the map.
  const sharding::MappedTable* look_up(const mysql::TableName& name);

 private:
  struct Scope {
    const mysql::Select& query;
    const Scope* outer = nullptr;
  };
  struct Limit;

  void read(const mysql::Select& query, const Scope* outer);
  void read_subqueries(const mysql::Expr& expr, const Scope& scope);
  void restrict(const mysql::Expr& condition, const Scope& scope, size_t first, size_t end);
  void tie_by_name(const mysql::Expr& column, const mysql::Select& query, const mysql::Join& join);
  Limit limit(const mysql::Expr& condition, const Scope& scope, const Use& use);
  Limit compared(const mysql::Expr& test, const Scope& scope, const Use& use);
  const Use* resolve(const mysql::Expr& column, const Scope& scope) const;
  const Use* use_of(const mysql::TableRef& ref) const;
  void tie(const Use* from, const Use* to);
  void spread_limits();

  const sharding::Catalog& catalog_;
  Keys& keys_;
  std::vector<Use> uses_;
  std::map<const mysql::TableRef*, size_t> places_;  // In `uses_`.
  // The second's rows matter only where their key equals that of a row of the first that matters.
  std::set<std::pair<size_t, size_t>> ties_;
  std::vector<std::string> tables_;
  std::string unsharded_;
};

// Whether the query has an aggregate of its own, outside its subqueries.
bool aggregates(const mysql::Select& query);
bool has_window(const mysql::Select& query);
// Each of its rows comes from one row of its joins, whatever the others are.
bool is_row_by_row(const mysql::Select& query);

}  // namespace shunt::router
