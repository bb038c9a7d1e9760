#pragma once

#include "router/executor/spread_write.h"

namespace shunt::router {

// One shard's part of a write, and what the shard has said of it.
struct Share {
  std::vector<size_t> rows;  // Of an INSERT's values.
  OkPacket outcome;
  uint64_t returned = 0;
  uint64_t generated = 0;
  std::vector<Warning> warnings;

  // The rows that count towards a LIMIT.
  uint64_t matched() const;
  // The message, with "at row 2" as the client counts.
  std::string renumbered(const std::string& message) const;
};

Written tally(const mysql::Statement& statement, const Route& route,
              const std::map<sharding::ShardId, Share>& shares);

}  // namespace shunt::router
