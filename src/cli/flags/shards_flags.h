#pragma once

#include "cli/flags/mysql_flags.h"
#include "sharding/map/accounts.h"

namespace shunt::cli {

// The flags that the `shards` commands share.
struct ShardsFlags {
  std::string map_path;
  CredentialFlags credentials;
  bool use_json = false;

  void register_options(CLI::App& command) {
    add_option(command, "MAP", make_string_setter(map_path), "The shard map file, in YAML or JSON",
               Requirement::kRequired);
    credentials.register_options(command);
  }

  sharding::Accounts build_accounts(const CliContext& context,
                                    const sharding::ShardMap& shard_map) const {
    return {shard_map, credentials.add_default_password(context, {}).password,
            credentials.get_tls_options()};
  }
};

// The flags of `shunt shards apply` and `shunt shards restore`, which run as jobs.
struct ShardsJobFlags : ShardsFlags {
  ThrottleFlags throttle_flags;
  JobFlags job_flags;

  void register_job_options(CLI::App& command) {
    throttle_flags.register_options(
        command, "each shard's other addresses in the map, or else the replicas that it reports");
    job_flags.register_options(command);
  }

  mysql::LoadMonitorOptions build_monitor_options(const CliContext& context,
                                                  const sharding::ShardMap& shard_map) const {
    const Url& metadata_shard_url =
        shard_map.shards.at(shard_map.get_metadata_shard()).nodes.front();
    return throttle_flags.build_monitor_options(
        context, credentials,
        build_accounts(context, shard_map).get_admin_endpoint(metadata_shard_url).url);
  }
};

// Adds the `dump` and `restore` subcommands to `group`.
void add_backup_commands(CommandRegistry& registry, CLI::App& group);

}  // namespace shunt::cli
