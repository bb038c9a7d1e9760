#pragma once

#include "mysql/sql/token_stream.h"
#include "sharding/metadata/catalog.h"

namespace shunt::router {

// What a CREATE, ALTER, DROP, TRUNCATE or RENAME is about.
struct TableChange {
  std::vector<std::string> tables;
  bool temporary = false;
  bool creates = false;
  bool drops = false;

  // Throws PreconditionError for other objects than tables and indexes, and for a change that could
  // put rows on the wrong shard.
  static TableChange read(mysql::TokenStream words, const sharding::Catalog& catalog);
};

}  // namespace shunt::router
