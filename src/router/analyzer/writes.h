#pragma once

#include "router/analyzer/route.h"

namespace shunt::router {

// What a statement writes to, and that it leaves each row's key on its shard. Throws
// PreconditionError.
class Writes {
 public:
  Writes(const mysql::Statement& statement, const sharding::Catalog& catalog, Keys& keys,
         Reach& reach, Route& route)
      : statement_(statement), catalog_(catalog), keys_(keys), reach_(reach), route_(route) {}

  // The tables that an UPDATE or DELETE may change. Null stands for one outside the map.
  std::vector<const sharding::MappedTable*> changed_tables() const;
  // Adds the shards of an INSERT's rows, and tells the route how it is to be sent.
  void insertion(const sharding::MappedTable* table, sharding::ShardSet& shards);
  // Once the route has its shards.
  void keep_key(const sharding::MappedTable& table) const;
  // Each selected row is inserted on the shard where it is read.
  bool keeps_selected_keys() const { return keeps_selected_keys_; }

 private:
  bool sets_what_it_is(const mysql::Assignment& each, const sharding::MappedTable& table) const;
  bool is_given(const mysql::Expr& value) const;
  void selected_key(const sharding::MappedTable& table, size_t key, sharding::ShardSet& shards);

  const mysql::Statement& statement_;
  const sharding::Catalog& catalog_;
  Keys& keys_;
  Reach& reach_;
  Route& route_;
  bool keeps_selected_keys_ = false;
};

}  // namespace shunt::router
