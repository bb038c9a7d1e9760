#pragma once

#include "router/planner/outputs.h"

namespace shunt::router {

// For a query whose rows each come whole from one shard. They stream through, one row of each
// shard at a time, by sort keys that the shards send after the client's columns.
std::unique_ptr<Merge> plan_ordered(const Outputs& outputs, BackendConnection& link);

}  // namespace shunt::router
