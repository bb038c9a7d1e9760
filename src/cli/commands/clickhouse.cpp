#include "cli/commands/dispatch.h"
#include "cli/flags/clickhouse_flags.h"
#include "clickhouse/discovery/move_statement.h"
#include "clickhouse/job/status.h"

namespace shunt::cli {
namespace {

using namespace clickhouse;

constexpr int kMaxShardNumber = 100'000;

void add_status_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<ClickHouseFlags>();
  CLI::App& command = registry.add_command(
      group, "status", "Show how a table is distributed across its shards",
      "shunt clickhouse status http://localhost:8123 db.events", [flags, &registry] {
        std::vector<job::JobReport> reports;
        for (const Table& table : flags->discover_tables(registry.get_context())) {
          reports.push_back(describe_status(table));
        }
        print_report(combine_reports(reports), flags->job_flags.use_json);
        return kExitSuccess;
      });
  flags->register_target_options(command);
  add_json_flag(command, flags->job_flags.use_json);
}

struct RebalanceFlags : ClickHouseFlags {
  ReshardFlags reshard_flags;
};

int run_rebalance(const CliContext& context, RebalanceFlags& flags) {
  const ReshardFlags& reshard_flags = flags.reshard_flags;
  if (reshard_flags.has_target_flags() ? !flags.url.empty() : flags.table.empty()) {
    throw UsageError("give either URL and TABLE, or the --clickhouse and --target flags");
  }
  if (reshard_flags.is_dry_run) flags.job_flags.should_execute = false;
  auto strategy = make_rebalance_strategy(flags.partition_ids);
  if (!reshard_flags.has_target_flags())
    return flags.run_job(context, flags.discover_tables(context), std::move(strategy));
  TableSelector table_selector = reshard_flags.make_table_selector();
  Url seed_url =
      reshard_flags.seed_address.contains("://")
          ? flags.credentials.resolve_url(context, reshard_flags.seed_address)
          : flags.credentials.add_default_password(context, reshard_flags.get_seed_url());
  return flags.run_job(context, flags.discover_tables(seed_url, table_selector),
                       std::move(strategy));
}

void add_rebalance_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<RebalanceFlags>();
  CLI::App& command = registry.add_command(
      group, "rebalance", "Redistribute a table across its shards, by weight or by sharding key",
      "shunt clickhouse rebalance http://localhost:8123 db.events --shell 'ssh {host}' --execute",
      [flags, &registry] { return run_rebalance(registry.get_context(), *flags); });
  flags->register_target_options(command, Requirement::kOptional);
  flags->register_transfer_options(command);
  flags->register_partition_options(command);
  flags->reshard_flags.register_options(command);
}

struct DrainFlags : ClickHouseFlags {
  std::set<ShardNumber> shard_numbers;
};

void add_drain_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<DrainFlags>();
  CLI::App& command = registry.add_command(
      group, "drain", "Move all rows off the specified shards, so that they can be removed",
      "shunt clickhouse drain http://localhost:8123 'db.*' --shard 4 --execute",
      [flags, &registry] {
        return flags->run_job(registry.get_context(),
                              flags->discover_tables(registry.get_context()),
                              make_drain_strategy(flags->shard_numbers, flags->partition_ids));
      });
  flags->register_target_options(command);
  add_option(
      command, "--shard N...",
      [flags](const std::string& text) {
        for (auto shard_number : split_string(text, ',')) {
          flags->shard_numbers.insert(
              {parse_integer(std::string(shard_number), 1, kMaxShardNumber)});
        }
      },
      "The number of a shard to drain, as listed in system.clusters", Requirement::kRequired);
  flags->register_transfer_options(command);
  flags->register_partition_options(command);
}

struct MoveFlags : ClickHouseFlags {
  MoveRequest move_request;
};

int run_move(const CliContext& context, const MoveFlags& flags) {
  MoveRequest request = flags.move_request;
  std::optional<MoveStatement> statement;
  if (MoveStatement::is_alter_table(flags.table)) statement = MoveStatement::parse(flags.table);
  int selector_count = static_cast<int>(!request.part_name.empty()) +
                       static_cast<int>(!request.partition_id.empty());
  if (statement ? selector_count > 0 || request.target_shard.value != 0
                : selector_count != 1 || request.source_shard.value == 0 ||
                      request.target_shard.value == 0) {
    throw PreconditionError(
        "specify either --part or --partition together with --from-shard and --to-shard, or pass "
        "an ALTER TABLE statement as TABLE");
  }
  Tables tables = flags.discover_tables(
      flags.credentials.resolve_url(context, flags.url),
      make_local_table_selector(statement ? statement->table : TableName::parse(flags.table)));
  if (const Table& table = tables.front(); statement) {
    request = {statement->part_name,
               statement->partition_value.empty()
                   ? statement->partition_id
                   : find_partition_id(table, statement->partition_value),
               request.source_shard.value != 0 ? request.source_shard : find_seed_shard(table),
               find_shard_by_name(table, statement->target_shard)};
  }
  return flags.run_job(context, std::move(tables), make_move_strategy(request));
}

void add_move_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<MoveFlags>();
  CLI::App& command = registry.add_command(
      group, "move", "Move one part or partition to another shard",
      "shunt clickhouse move http://localhost:8123 db.events --partition 202601 --from-shard 1 "
      "--to-shard 2\n"
      "  shunt clickhouse move http://localhost:8123 \"ALTER TABLE db.events_local MOVE PART "
      "'202601_1_1_0' TO SHARD '2'\"",
      [flags, &registry] { return run_move(registry.get_context(), *flags); });
  auto make_shard_setter = [](ShardNumber& shard_number) {
    return [&shard_number](const std::string& text) {
      shard_number = {parse_integer(text, 1, kMaxShardNumber)};
    };
  };
  flags->register_target_options(command);
  add_option(command, "--part NAME", make_string_setter(flags->move_request.part_name),
             "The name of the part to move");
  add_option(command, "--partition ID", make_string_setter(flags->move_request.partition_id),
             "The id of the partition to move");
  add_option(command, "--from-shard N", make_shard_setter(flags->move_request.source_shard),
             "The number of the source shard");
  add_option(command, "--to-shard N", make_shard_setter(flags->move_request.target_shard),
             "The number of the destination shard");
  flags->register_transfer_options(command);
}

void add_repair_command(CommandRegistry& registry, CLI::App& group) {
  auto flags = std::make_shared<ClickHouseFlags>();
  CLI::App& command = registry.add_command(
      group, "repair", "Recover from a crashed job, using only the state on the servers",
      "shunt clickhouse repair http://localhost:8123 db.events --execute", [flags, &registry] {
        return flags->run_job(registry.get_context(),
                              flags->discover_tables(registry.get_context()), nullptr);
      });
  flags->register_target_options(command);
  flags->register_job_options(command);
  add_flag(command, "--force", flags->options.should_force,
           "Release a swap that shunt has reported as unrecoverable");
}

}  // namespace

void add_clickhouse_commands(CommandRegistry& registry) {
  CLI::App& group =
      registry.add_group("clickhouse", "Move rows between the shards of a ClickHouse cluster");
  for (auto add_subcommand : {add_status_command, add_rebalance_command, add_drain_command,
                              add_move_command, add_repair_command})
    add_subcommand(registry, group);
}

}  // namespace shunt::cli
