#pragma once

#include "router/planner/outputs.h"

namespace shunt::router {

// For a query whose groups span shards. Each shard groups its own rows, and one of them then gets
// all partial rows within a statement and finishes them. So the arithmetic, the collations and the
// functions are the server's own.
std::unique_ptr<Merge> plan_grouped(const Outputs& outputs, BackendConnection& link);

}  // namespace shunt::router
