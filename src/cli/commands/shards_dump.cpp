#include "base/units.h"
#include "cli/commands/dispatch.h"
#include "cli/flags/shards_flags.h"
#include "cli/flags/signal_handler.h"
#include "sharding/backup/dumper.h"
#include "sharding/backup/restore_job.h"
#include "sharding/map/map_file.h"

namespace shunt::cli {
namespace {

struct DumpFlags : ShardsFlags {
  sharding::backup::DumpOptions options;
  bool is_quiet = false;
};

struct RestoreFlags : ShardsJobFlags {
  sharding::backup::RestoreOptions options;
};

void add_dump_filter_options(CLI::App& command, sharding::backup::DumpFilter& dump_filter,
                             const std::string& default_mode) {
  add_option(
      command, "--mode,--dump-mode MODE",
      [&dump_filter](const auto& text) { dump_filter.mode = sharding::backup::parse_mode(text); },
      "all; sharded_only for the tables in the shard map; full_node for all tables on one shard; "
      "local_only for one shard's unsharded tables (default " +
          default_mode + ")");
  add_option(
      command, "--this-shard ID",
      [&dump_filter](const auto& text) {
        dump_filter.shard = sharding::ShardId{parse_integer(text, 0, sharding::kMaxShardId)};
      },
      "The shard for full_node and local_only");
  add_option(
      command, "--skip NAME...",
      [&dump_filter](const auto& text) { dump_filter.skipped_names.insert(text); },
      "Exclude this table, trigger, view, routine or event");
  add_flag(command, "--only-tables", dump_filter.is_tables_only,
           "Exclude all triggers, views, routines and events");
}

void add_dump_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<DumpFlags>();
  CLI::App& command = registry.add_command(
      group, "dump", "Write a consistent snapshot of all shards to a compressed file",
      "shunt shards dump sharding.conf shop.dump", [flags, &registry] {
        const SignalHandler signal_handler;
        const sharding::ShardMap shard_map = sharding::read_map(flags->map_path);
        flags->options.progress_style = get_progress_style(flags->is_quiet, flags->use_json);
        print_report(write_dump(shard_map, flags->build_accounts(registry.get_context(), shard_map),
                                flags->options, signal_handler.get_stop_token()),
                     flags->use_json);
        return kExitSuccess;
      });
  flags->register_options(command);
  sharding::backup::DumpOptions& options = flags->options;
  add_option(command, "FILE", make_string_setter(options.path), "The dump file to create",
             Requirement::kRequired);
  add_dump_filter_options(command, options.filter, "all");
  add_flag(command, "--loose-json", options.allows_lossy_json,
           "Allow MySQL JSON values whose type changes in a round trip through text");
  add_option(
      command, "--rate AMOUNT",
      [&options](const auto& text) { options.max_rows_per_second = parse_size(text); },
      "Rate limit in rows per second");
  add_json_flag(command, flags->use_json);
  add_quiet_flag(command, flags->is_quiet);
}

void add_restore_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<RestoreFlags>();
  CLI::App& command = registry.add_command(
      group, "restore", "Load a dump, routing each row to its shard in this shard map",
      "shunt shards restore sharding.conf shop.dump --execute", [flags, &registry] {
        const CliContext& context = registry.get_context();
        const sharding::ShardMap shard_map = sharding::read_map(flags->map_path);
        flags->options.load_options = flags->build_monitor_options(context, shard_map);
        return flags->job_flags.run_job(
            context, *make_restore_job(shard_map, flags->build_accounts(context, shard_map),
                                       flags->options));
      });
  flags->register_options(command);
  sharding::backup::RestoreOptions& options = flags->options;
  add_option(command, "FILE", make_string_setter(options.path), "The dump file to load",
             Requirement::kRequired);
  add_dump_filter_options(command, options.filter, "the mode of the dump");
  add_flag(
      command, "--replace", options.allows_replace,
      "Replace tables that are not empty or have a different schema, discarding concurrent writes");
  add_flag(command, "--own-definer", options.uses_own_definer,
           "Create triggers, views, routines and events with the current account as DEFINER");
  flags->register_job_options(command);
}

}  // namespace

void add_backup_commands(CommandRegistry& registry, CLI::App& group) {
  add_dump_command(registry, group);
  add_restore_command(registry, group);
}

}  // namespace shunt::cli
