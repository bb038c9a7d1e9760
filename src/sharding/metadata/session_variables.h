#pragma once

#include <string_view>

namespace shunt::sharding {

// A router sets these user variables in each backend session, to the shard ID and the map version.
constexpr std::string_view kShardVariable = "@_shunt_shard";
constexpr std::string_view kMapVersionVariable = "@_shunt_map";

}  // namespace shunt::sharding
