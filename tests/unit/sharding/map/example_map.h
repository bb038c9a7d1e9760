#pragma once

#include <string>

#include "sharding/map/decimal.h"

namespace shunt::sharding {

inline const std::string kExampleMapYaml = R"(version: 1
shards:
  - {shard_id: 0, dsns: ["mysql://app:hush@zero/db"]}
  - {shard_id: 1, dsns: ["mysql://app:hush@one:3310/db", "mysqls://ops:other@two/db"]}
namespaces:
  - namespace: t
    index: k
    default_shard: 0
    keys:
      - shard_id: 1
        values: [0, [7, 10], {range: [9, 12.5]}, 8, 18446744073709551615]
)";

inline Decimal parse_decimal(const std::string& text) { return Decimal::parse(text).value(); }

}  // namespace shunt::sharding
