#pragma once

#include "sharding/map/shard_map.h"

namespace shunt::sharding {

// Parses a shard map in Reindexer's sharding format, as YAML or JSON. Throws a PreconditionError
// with one line for each error, in the form "`file_name`:12: message".
ShardMap parse_map(const std::string& text, const std::string& file_name);
ShardMap read_map(const std::string& path);

}  // namespace shunt::sharding
