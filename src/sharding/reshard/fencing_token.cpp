#include "sharding/reshard/fencing_token.h"

#include <format>

#include "base/strings.h"
#include "mysql/client/server_info.h"
#include "sharding/metadata/shard_metadata.h"

namespace shunt::sharding {

// READ COMMITTED takes no gap locks, so writing rows that are invisible to clients blocks no
// client.
std::vector<std::string> get_reshard_session_settings() {
  return {"TRANSACTION ISOLATION LEVEL READ COMMITTED", std::string(mysql::kKeyLookupSettings),
          std::format("auto_increment_increment = 1, {} = 1", kJobSessionVariable)};
}

FencingToken::FencingToken() : id_(generate_random_token()) {}

void FencingToken::begin_transaction(mysql::Connection& session) const {
  session.execute("BEGIN");
  const mysql::QueryResult result = session.execute(std::format(
      "SELECT run, @@read_only FROM {} WHERE id = 1 LOCK IN SHARE MODE", kMetadataTable));
  if (result.get_string() != id_) {
    throw NonRetryableError(
        "another run of `shunt shards apply` has taken over the reshard on {}; let that run finish",
        session.get_endpoint().url.get_address());
  }
  if (!is_in_word_list(result.get_string(0, 1), "0 OFF")) {
    throw NonRetryableError(
        "{} is no longer writable (read_only = {}); rerun the command to use the new primary",
        session.get_endpoint().url.get_address(), result.get_string(0, 1));
  }
}

}  // namespace shunt::sharding
