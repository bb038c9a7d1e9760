#pragma once

#include "mysql/client/connection.h"

namespace shunt::sharding {

// The user variable that is set in sessions that move rows. shunt's triggers ignore the writes of
// those sessions.
constexpr std::string_view kJobSessionVariable = "@_shunt_job";

// Returns the session settings for the ShardConnections that a reshard uses.
std::vector<std::string> get_reshard_session_settings();

// A random token that authorizes one run of the job to write for a reshard. Once the shards'
// metadata stores its id, no write of another run can commit. Thread-safe.
class FencingToken {
 public:
  FencingToken();

  const std::string& get_id() const { return id_; }
  // Begins a transaction on `session` and share-locks the shard's metadata row. Throws
  // NonRetryableError if that row stores another run's id, or if the node is read-only. The second
  // check is needed because a privileged account can still write to a demoted node.
  void begin_transaction(mysql::Connection& session) const;

 private:
  const std::string id_;
};

}  // namespace shunt::sharding
