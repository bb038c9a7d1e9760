#pragma once

#include "mysql/client/connection.h"
#include "sharding/map/shard_map.h"

namespace shunt::sharding {

// The accounts that may connect to a router, and the password that each uses for each node.
// Credentials exist only in this process: the stored map omits them.
class Accounts {
 public:
  // Collects the accounts from the node URLs of `shard_map`. `password` is the default for URLs
  // that have none. Throws PreconditionError if a URL has no user.
  Accounts(const ShardMap& shard_map, const std::optional<std::string>& password,
           TlsOptions tls_options);

  // Adds the accounts from the YAML or JSON file at `path`. Throws PreconditionError if the file
  // is invalid.
  void load_file(const std::string& path);

  // Returns the distinct passwords of `user`, or an empty vector if the user is unknown.
  std::vector<std::string> get_passwords(const std::string& user) const;
  // Returns the endpoint that connects to `node` as `user`. A password configured for that host
  // and port takes precedence over the user's other passwords.
  mysql::Endpoint get_user_endpoint(const std::string& user, Url node) const;
  // Returns the endpoint for shunt's administrative connections to `node`. It uses the account in
  // that node's URL in the map file, or the file's first account if the node is not listed.
  mysql::Endpoint get_admin_endpoint(const Url& node) const;
  const TlsOptions& get_tls_options() const { return tls_options_; }

 private:
  std::vector<Url> credentials_;  // An entry without a host applies to every node.
  TlsOptions tls_options_;
};

}  // namespace shunt::sharding
