#include "base/http_server.h"
#include "cli/commands/dispatch.h"
#include "cli/flags/shards_flags.h"
#include "cli/flags/signal_handler.h"
#include "router/executor/server.h"
#include "sharding/map/map_file.h"
#include "sharding/metadata/map_validator.h"
#include "sharding/reshard/reshard_job.h"

namespace shunt::cli {
namespace {

struct ServeFlags : ShardsFlags {
  std::string accounts_path;
  router::ServerOptions server_options;
};

void add_serve_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<ServeFlags>();
  CLI::App& command = registry.add_command(
      group, "serve", "Run a router that MySQL clients connect to",
      "shunt shards serve sharding.conf --listen 127.0.0.1:3307", [flags, &registry] {
        const SignalHandler signal_handler;
        const sharding::ShardMap shard_map = sharding::read_map(flags->map_path);
        sharding::Accounts accounts = flags->build_accounts(registry.get_context(), shard_map);
        if (!flags->accounts_path.empty()) accounts.load_file(flags->accounts_path);
        router::serve(shard_map, accounts, flags->server_options, signal_handler.get_stop_token());
        return kExitSuccess;
      });
  flags->register_options(command);
  router::ServerOptions& server_options = flags->server_options;
  add_option(
      command, "--listen HOST:PORT",
      [&server_options](const auto& text) { server_options.listen = parse_listen_address(text); },
      "The address on which to accept clients (default 127.0.0.1:3307)");
  add_option(
      command, "--metrics HOST:PORT",
      [&server_options](const auto& text) { server_options.metrics = parse_listen_address(text); },
      "Serve Prometheus metrics at /metrics on this address");
  add_option(
      command, "--this-shard ID",
      [&server_options](const auto& text) {
        server_options.home = sharding::ShardId{parse_integer(text, 0, sharding::kMaxShardId)};
      },
      "The shard for LOCAL SELECT and unsharded tables (default this_shard_id, or else the first "
      "shard)");
  add_option(command, "--accounts PATH", make_string_setter(flags->accounts_path),
             "A file of client accounts, in addition to those in the shard map");
  add_option(command, "--tls-cert PATH", make_string_setter(server_options.certificate_file),
             "Enable TLS for clients with this certificate");
  add_option(command, "--tls-key PATH", make_string_setter(server_options.key_file),
             "The private key for --tls-cert");
  add_flag(command, "--require-tls", server_options.requires_tls,
           "Reject clients that do not use TLS");
  add_option(
      command, "--max-clients N",
      [&server_options](const auto& text) {
        server_options.most_clients = parse_integer(text, 1, 100'000);
      },
      "Maximum number of concurrent client connections (default 10000)");
}

void add_check_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<ShardsFlags>();
  CLI::App& command = registry.add_command(
      group, "check", "Describe a shard map, and validate it against the servers and their rows",
      "shunt shards check sharding.conf", [flags, &registry] {
        const sharding::ShardMap shard_map = sharding::read_map(flags->map_path);
        const auto [report, is_valid] = validate_map(
            shard_map, flags->map_path, flags->build_accounts(registry.get_context(), shard_map));
        print_report(report, flags->use_json);
        return is_valid ? kExitSuccess : kExitFailure;
      });
  flags->register_options(command);
  add_json_flag(command, flags->use_json);
}

struct ApplyFlags : ShardsJobFlags {
  sharding::ReshardOptions reshard_options;

  int run_job(const CliContext& context) {
    const sharding::ShardMap shard_map = sharding::read_map(map_path);
    const sharding::Accounts shard_accounts = build_accounts(context, shard_map);
    reshard_options.load_options = build_monitor_options(context, shard_map);
    reshard_options.pause_timeout = job_flags.run_options.stall_timeout;
    reshard_options.is_aborting = context.restart_mode == CliContext::RestartMode::kAbort;
    return job_flags.run_job(context,
                             *make_reshard_job(shard_map, shard_accounts, reshard_options));
  }
};

void add_apply_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<ApplyFlags>();
  CLI::App& command = registry.add_command(
      group, "apply", "Change the active shard map, and move the rows whose shard changes",
      "shunt shards apply new.conf --execute",
      [flags, &registry] { return flags->run_job(registry.get_context()); });
  flags->register_options(command);
  sharding::ReshardOptions& reshard_options = flags->reshard_options;
  add_option(command, "--postpone-file PATH", make_string_setter(reshard_options.postpone_file),
             "Continue replicating and postpone the cutover while this file exists");
  add_option(
      command, "--chunk-size ROWS",
      [&reshard_options](const auto& text) {
        reshard_options.max_chunk_rows = parse_integer(text, 1, 1'000'000);
      },
      "Maximum number of rows per transaction (default 200000)");
  flags->register_job_options(command);
}

}  // namespace

void add_shards_commands(CommandRegistry& registry) {
  CLI::App& group = registry.add_group("shards", "Shard MySQL or MariaDB by key, behind a router");
  for (auto add_subcommand :
       {add_serve_command, add_check_command, add_apply_command, add_backup_commands})
    add_subcommand(registry, group);
}

}  // namespace shunt::cli
