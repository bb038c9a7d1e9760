#pragma once

#include "sharding/map/accounts.h"

namespace shunt::router {

struct ServerOptions {
  Url listen{.host = "127.0.0.1", .port = 3307};
  std::optional<Url> metrics;
  std::optional<sharding::ShardId>
      home;  // Without it, the file's `this_shard_id`, or else the first shard.
  std::string certificate_file;
  std::string key_file;
  bool requires_tls = false;
  size_t most_clients = 10'000;
};

// Runs a router until `stop`, with a thread for each client. Throws PreconditionError if it cannot
// start.
void serve(const sharding::ShardMap& file, const sharding::Accounts& accounts,
           const ServerOptions& options, const std::stop_token& stop);

}  // namespace shunt::router
