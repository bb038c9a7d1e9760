#include "sharding/map/accounts.h"

#include <algorithm>

#include "base/file.h"
#include "base/strings.h"
#include "base/units.h"
#include "sharding/map/yaml_reader.h"

namespace shunt::sharding {

Accounts::Accounts(const ShardMap& shard_map, const std::optional<std::string>& password,
                   TlsOptions tls_options)
    : tls_options_(std::move(tls_options)) {
  for (const auto& [shard_id, shard] : shard_map.shards) {
    for (Url node : shard.nodes) {
      if (node.user.empty()) {
        throw PreconditionError(
            "the DSN {} of shard {}, near line {}, has no user; use mysql://user@host:port/db",
            node.get_address(), shard_id, shard.line_number);
      }
      if (!node.password) node.password = password.value_or("");
      credentials_.push_back(node);
    }
  }
}

void Accounts::load_file(const std::string& path) {
  YamlReader reader(read_text_file(path, kMiB), path);
  reader.capture_errors(reader.get_root(), [&] {
    reader.expect_fields(reader.get_root(), "accounts", "");
    reader.for_each_entry(reader.get_root(), "accounts", [&](const YAML::Node& node) {
      reader.expect_fields(node, "user password", "");
      const std::string user = YamlReader::read_string(node, "user");
      const YAML::Node password = node["password"];
      if (!password.IsScalar() || (password.Tag() != "?" && password.Tag() != "!")) {
        throw PreconditionError(
            "the password of {} is not a plain YAML string; enclose it in quotes", user);
      }
      if (const auto known_passwords = get_passwords(user);
          !known_passwords.empty() && !std::ranges::contains(known_passwords, password.Scalar())) {
        throw PreconditionError(
            "user {} already has a different password in this file or in the shard map; use one "
            "password",
            user);
      }
      credentials_.push_back({.user = user, .password = password.Scalar()});
    });
  });
  reader.throw_if_errors();
}

std::vector<std::string> Accounts::get_passwords(const std::string& user) const {
  std::vector<std::string> passwords;
  for (const Url& credential : credentials_) {
    if (credential.user != user || std::ranges::contains(passwords, *credential.password)) continue;
    passwords.push_back(*credential.password);
  }
  return passwords;
}

mysql::Endpoint Accounts::get_user_endpoint(const std::string& user, Url node) const {
  node.user = user;
  node.password.reset();
  for (const Url& credential : credentials_) {
    const bool is_same_address = credential.host == node.host && credential.port == node.port;
    if (credential.user == user && (is_same_address || !node.password))
      node.password = credential.password;
  }
  return mysql::Endpoint::from_url(node, tls_options_);
}

mysql::Endpoint Accounts::get_admin_endpoint(const Url& node) const {
  const auto credential_it = std::ranges::find_if(credentials_, [&](const Url& credential) {
    return credential.host == node.host && credential.port == node.port &&
           credential.path == node.path;
  });
  return get_user_endpoint(
      credential_it == credentials_.end() ? credentials_.front().user : credential_it->user, node);
}

}  // namespace shunt::sharding
