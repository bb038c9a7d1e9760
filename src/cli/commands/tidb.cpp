#include "base/strings.h"
#include "cli/commands/dispatch.h"
#include "cli/flags/mysql_flags.h"
#include "mysql/sql/parser.h"
#include "tidb/flashback_job.h"
#include "tidb/reports.h"

namespace shunt::cli {
namespace {

struct PdFlags {
  std::string url;
  CredentialFlags credentials;
  bool use_json = false;
  tidb::RegionFilter filter;

  tidb::PdClient make_pd_client(const CliContext& context) const {
    return {credentials.resolve_url(context, url.contains("://") ? url : "http://" + url),
            credentials.get_tls_options()};
  }

  void register_options(CLI::App& command) {
    add_option(command, "-u,--pd URL", make_string_setter(url),
               "The address of any PD server: http(s)://host:port, or host:port",
               Requirement::kRequired);
    add_option(
        command, "-s,--store ID",
        [this](const auto& text) { filter.store_id = std::stoull(parse_id(text)); },
        "Filter by this store id");
    add_json_flag(command, use_json);
    credentials.register_options(command);
  }
};

void add_stores_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<PdFlags>();
  flags->register_options(registry.add_command(
      group, "stores", "Show the stores, their skew by zone and host, and PD's core settings",
      "shunt tidb stores --pd pd1:2379", [flags, &registry] {
        print_report(tidb::build_stores_report(flags->make_pd_client(registry.get_context()),
                                               flags->filter.store_id),
                     flags->use_json);
        return kExitSuccess;
      }));
}

void add_regions_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<PdFlags>();
  CLI::App& command = registry.add_command(
      group, "regions", "Show the largest regions, optionally filtered",
      "shunt tidb regions --pd pd1:2379 --peers 2 --limit 20", [flags, &registry] {
        print_report(tidb::build_regions_report(flags->make_pd_client(registry.get_context()),
                                                flags->filter),
                     flags->use_json);
        return kExitSuccess;
      });
  flags->register_options(command);
  tidb::RegionFilter& filter = flags->filter;
  add_option(
      command, "-r,--region ID",
      [&filter](const auto& text) { filter.region_id = std::stoull(parse_id(text)); },
      "Filter by this region id");
  add_option(
      command, "--peers N",
      [&filter](const auto& text) { filter.peer_count = parse_integer(text, 0, 100); },
      "Show only regions with exactly N peers");
  add_flag(command, "--no-leader", filter.is_leaderless, "Show only regions without a leader");
  add_option(
      command, "-l,--limit N",
      [&filter](const auto& text) { filter.max_count = parse_integer(text, 1, 10'000); },
      "Maximum number of regions to show (default 5)");
}

struct FlashbackFlags : MySqlFlags {
  tidb::FlashbackOptions options;
  std::optional<mysql::DateTime> timestamp;
};

int run_flashback(const CliContext& context, FlashbackFlags& flags) {
  const mysql::Endpoint endpoint = flags.resolve_options(context);
  tidb::FlashbackOptions& options = flags.options;
  if (options.table.table.empty())
    options.table.table = flags.toolkit_file.get_value("basic.table");
  if (!flags.timestamp)
    flags.toolkit_file.apply_value("flashback.until_time", [&](auto& text) {
      flags.timestamp = mysql::DateTime::parse(text);
    });
  if (options.table.table.empty() || !flags.timestamp) {
    throw UsageError("give TABLE and --to TIME, or a file with `table` and `until_time`");
  }
  options.timestamp = *flags.timestamp;
  options.should_swap |= flags.toolkit_file.is_true("flashback.override");
  options.chunk_options = flags.chunk_options;
  return flags.run_job(context, *tidb::make_flashback_job(endpoint, options));
}

void add_flashback_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<FlashbackFlags>();
  CLI::App& command = registry.add_command(
      group, "flashback", "Copy a table as of a past timestamp into a new table",
      "shunt tidb flashback mysql://root@tidb1:4000/shop orders --to '2026-03-01 "
      "09:30:00' --execute",
      [flags, &registry] { return run_flashback(registry.get_context(), *flags); });
  flags->register_url_argument(command);
  add_option(
      command, "TABLE",
      [flags](const auto& text) { flags->options.table = mysql::parse_table_name(text); },
      "The table to restore");
  add_option(
      command, "--to TIME",
      [flags](const auto& text) { flags->timestamp = mysql::DateTime::parse(text); },
      "The timestamp to restore, in the server's time zone unless it has a UTC offset");
  add_option(
      command, "--into TABLE",
      [flags](const auto& text) {
        flags->options.destination_table = mysql::parse_table_name(text);
      },
      "The destination table (default TABLE_at_ followed by the UTC timestamp)");
  add_flag(command, "--swap", flags->options.should_swap,
           "Swap the copy with the original table afterwards, and keep the original as a backup");
  flags->register_options(command);
}

}  // namespace

void add_tidb_commands(CommandRegistry& registry) {
  CLI::App& group = registry.add_group(
      "tidb", "Show a TiDB cluster's topology, or restore a table to a past timestamp");
  for (auto add_subcommand : {add_stores_command, add_regions_command, add_flashback_command})
    add_subcommand(registry, group);
}

}  // namespace shunt::cli
