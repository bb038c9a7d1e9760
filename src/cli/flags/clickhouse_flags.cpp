#include "cli/flags/clickhouse_flags.h"

#include <format>

#include "base/units.h"
#include "clickhouse/discovery/server_config.h"

namespace shunt::cli {

using namespace clickhouse;

void ReshardFlags::register_options(CLI::App& command) {
  add_option(command, "--clickhouse-seed HOST", make_string_setter(seed_address),
             "Alternative to URL: the host or URL of a node");
  add_option(command, "--clickhouse-config PATH", make_string_setter(config_path),
             "Alternative to URL: the path of a server's config.xml on this machine");
  add_option(command, "--clickhouse-cluster NAME", make_string_setter(cluster_name),
             "The cluster's name");
  add_option(command, "--target-database NAME", make_string_setter(database),
             "Alternative to TABLE: the database name");
  add_option(command, "--target-table NAME", make_string_setter(table),
             "Alternative to TABLE: the local table name");
  add_option(command, "--target-distribute NAME", make_string_setter(distributed_table),
             "Alternative to TABLE: the Distributed table name");
  add_flag(command, "--dryrun", is_dry_run, "Only print the plan, even with --execute");
}

Url ReshardFlags::get_seed_url() const {
  if (seed_address.empty()) {
    if (cluster_name.empty())
      throw PreconditionError(
          "no seed node specified; pass --clickhouse-seed, or --clickhouse-cluster to read one "
          "from config.xml");
    return read_first_node_url(
        config_path.empty() ? "/etc/clickhouse-server/config.xml" : config_path, cluster_name);
  }
  if (seed_address.contains('@'))
    throw PreconditionError(
        "--clickhouse-seed contains credentials but no scheme; pass a full URL, such as "
        "http://user@host:8123");
  // --clickhouse-config is ignored here: it refers to the seed node's configuration, which is
  // queried from that node instead.
  Url http_url = Url::parse("http://" + seed_address);
  if (http_url.port == 9000) http_url.port = 0;
  return http_url;
}

TableSelector ReshardFlags::make_table_selector() const {
  if (database.empty() || (table.empty() && distributed_table.empty())) {
    throw PreconditionError(
        "no table specified; pass --target-database with --target-distribute or --target-table");
  }
  TableName local_name{database, table};
  TableName distributed_name = distributed_table.contains('.')
                                   ? TableName::parse(distributed_table)
                                   : TableName{database, distributed_table};
  return [*this, local_name, distributed_name](const Catalog& catalog) {
    auto tables =
        (distributed_table.empty() ? make_local_table_selector(local_name)
                                   : make_distributed_table_selector(distributed_name))(catalog);
    const DistributedTable& selected_table = tables.front();
    if ((!table.empty() && selected_table.local_name != local_name) ||
        (!cluster_name.empty() && selected_table.cluster_name != cluster_name)) {
      throw PreconditionError(
          "Distributed table {} refers to {} on cluster {}, which does not match --target-table or "
          "--clickhouse-cluster",
          selected_table.name.to_string(), selected_table.local_name.to_string(),
          selected_table.cluster_name);
    }
    return tables;
  };
}

void ClickHouseFlags::register_target_options(CLI::App& command, Requirement requirement) {
  add_option(command, "URL", make_string_setter(url),
             "The HTTP URL of any node, such as http://user:password@host:8123", requirement);
  add_option(command, "TABLE", make_string_setter(table),
             "The Distributed table as db.table, or db.* for all tables", requirement);
  credentials.register_options(command);
  add_option(
      command, "--node HOST:PORT=HOST:PORT...",
      [this](const std::string& text) {
        auto address_pair = split_string(text, '=');
        Url http_url = Url::parse(std::format("http://{}", address_pair.back()));
        if (address_pair.size() != 2 || http_url.port == 0)
          throw PreconditionError("expected HOST:PORT=HOST:PORT, such as db1:9000=localhost:8123");
        node_http_urls[std::string(address_pair.front())] = http_url;
      },
      "Map a node's address in the cluster to its HTTP address as reachable from this machine");
}

void ClickHouseFlags::register_job_options(CLI::App& command) {
  job_flags.register_options(command);
  add_option(
      command, "--deadline TIME",
      [this](const auto& text) {
        options.reader_timeout = parse_duration(text);
        if (options.reader_timeout < std::chrono::seconds(1))
          throw PreconditionError("the timeout must be at least 1s, got '{}'", text);
      },
      "Timeout for running queries to finish in each commit step (default 10s)");
}

void ClickHouseFlags::register_transfer_options(CLI::App& command) {
  register_job_options(command);
  add_option(
      command, "--shell COMMAND", make_string_setter(options.remote_shell),
      "Transfer entire parts as files through this remote shell command, such as 'ssh {host}'");
  add_flag(command, "--by-rows", options.should_copy_rows,
           "Transfer rows by SQL even if file transfer is available");
  add_flag(command, "--compress", options.should_compress, "Compress rows on the network");
  add_flag(command, "--allow-inexact-reads", options.allow_inexact_reads,
           "Run without a read guard; queries may briefly return incorrect results at each commit");
  add_option(
      command, "--max-lag TIME",
      [this](const auto& text) { options.max_lag = parse_duration(text); },
      "Pause while replication lag exceeds this duration (default 60s)");
}

void ClickHouseFlags::register_partition_options(CLI::App& command) {
  add_option(
      command, "--partitions IDS...",
      [this](const std::string& text) {
        for (auto partition_id : split_string(text, ',')) {
          if (trim_whitespace(partition_id).empty())
            throw PreconditionError("the list '{}' contains an empty partition id", text);
          partition_ids.emplace_back(trim_whitespace(partition_id));
        }
      },
      "Process only these partition ids, such as 202601,2025*");
  add_option(command, "--order newest|oldest",
             make_choice_setter(options.is_newest_first, {{"newest", true}, {"oldest", false}}),
             "The order in which partitions are processed (default newest)");
  add_option(
      command, "--batch-size N",
      [this](const auto& text) { options.batch_size = parse_integer(text, 1, 1000); },
      "Maximum number of small partitions per work unit (default 100)");
}

Tables ClickHouseFlags::discover_tables(Url seed_url, const TableSelector& table_selector) const {
  if (seed_url.scheme != "http" && seed_url.scheme != "https") {
    throw PreconditionError(
        "unsupported URL scheme '{}'; pass a node's HTTP address, such as http://host:8123",
        seed_url.scheme);
  }
  if (seed_url.port == 0) seed_url.port = seed_url.scheme == "http" ? 8123 : 8443;
  if (seed_url.user.empty() && seed_url.password) seed_url.user = "default";
  const auto deadline = Clock::now() + job_flags.run_options.stall_timeout;
  for (bool has_reported_wait = false;; has_reported_wait = true) {
    try {
      return clickhouse::discover_tables({seed_url, credentials.get_tls_options(), node_http_urls},
                                         table_selector);
    } catch (const ReplicaUnavailableError& error) {
      if (!job_flags.should_execute || Clock::now() > deadline) throw;
      if (!has_reported_wait) job_flags.report_waiting(std::format("waiting: {}", error.what()));
      sleep_for(std::chrono::seconds(1));
    }
  }
}

Tables ClickHouseFlags::discover_tables(const CliContext& context) const {
  return discover_tables(credentials.resolve_url(context, url),
                         make_distributed_table_selector(TableName::parse(table)));
}

int ClickHouseFlags::run_job(const CliContext& context, Tables tables,
                             std::unique_ptr<MoveStrategy> strategy) const {
  MoveOptions move_options = options;
  move_options.wait_timeout = job_flags.run_options.stall_timeout;
  return job_flags.run_job(context,
                           *make_move_job(std::move(tables), std::move(strategy), move_options));
}

}  // namespace shunt::cli
