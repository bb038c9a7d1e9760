#pragma once

#include "router/analyzer/route.h"
#include "router/executor/links.h"
#include "router/executor/query.h"
#include "router/protocol/response_writer.h"

namespace shunt::router {

struct Warning {
  std::string level;
  std::string code;
  std::string message;
};

// What one server would have said of a write.
struct Written {
  OkPacket outcome;
  uint64_t generated = 0;  // For LAST_INSERT_ID(), if not 0.
  std::vector<Warning> warnings;
};

// Runs a write on each of its route's shards, which have all joined a transaction. The query has no
// parameters. The rows of a RETURNING go to `reply`. If it throws, some shards may have done their
// share.
Written write_spread(const Query& query, const Route& route, Links& links, RowEncoding encoding,
                     ResponseWriter& reply);

}  // namespace shunt::router
