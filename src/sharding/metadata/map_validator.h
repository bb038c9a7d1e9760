#pragma once

#include "job/engine/job.h"
#include "sharding/map/accounts.h"

namespace shunt::sharding {

struct MapValidationResult {
  job::JobReport report;
  bool is_valid = false;
};

// Describes `map`, which was read from `path`, and validates it against the servers. It modifies
// nothing on the servers.
MapValidationResult validate_map(const ShardMap& map, const std::string& path,
                                 const Accounts& accounts);

}  // namespace shunt::sharding
