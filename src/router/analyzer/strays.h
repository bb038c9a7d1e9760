#pragma once

#include "router/analyzer/route.h"
#include "sharding/metadata/session_variables.h"
#include "sharding/metadata/shard_metadata.h"

// While rows move, some are stored on two shards. These splices make a statement pass over those
// that the active map puts elsewhere. A statement for one shard needs none, since its own
// conditions leave only that shard's keys.
namespace shunt::router {

std::vector<mysql::TextEdit> without_strays(const Route& route,
                                            const sharding::TableShards& strays);
// The same for a LOCAL SELECT. Throws PreconditionError.
std::vector<mysql::TextEdit> without_strays(const mysql::Statement* local,
                                            std::span<const mysql::Token> tokens,
                                            const sharding::Catalog& catalog,
                                            const sharding::TableShards& strays);

}  // namespace shunt::router
