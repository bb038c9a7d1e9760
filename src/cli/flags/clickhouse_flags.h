#pragma once

#include "cli/flags/credential_flags.h"
#include "cli/flags/job_flags.h"
#include "clickhouse/job/move_job.h"

namespace shunt::cli {

// The flags with which clickhouse-reshard specifies a cluster and a table.
struct ReshardFlags {
  std::string seed_address;
  std::string config_path;
  std::string cluster_name;
  std::string database;
  std::string table;
  std::string distributed_table;
  bool is_dry_run = false;

  void register_options(CLI::App& command);
  bool has_target_flags() const {
    return !(seed_address + config_path + cluster_name + database + table + distributed_table)
                .empty();
  }
  Url get_seed_url() const;
  clickhouse::TableSelector make_table_selector() const;
};

// The flags that all `shunt clickhouse` commands share.
struct ClickHouseFlags {
  std::string url;
  std::string table;
  std::map<std::string, Url> node_http_urls;
  std::vector<std::string> partition_ids;
  CredentialFlags credentials;
  JobFlags job_flags;
  clickhouse::MoveOptions options;

  void register_target_options(CLI::App& command, Requirement requirement = Requirement::kRequired);
  void register_job_options(CLI::App& command);
  void register_transfer_options(CLI::App& command);
  void register_partition_options(CLI::App& command);

  // Reads the selected tables and their topology from the cluster. With --execute, retries while a
  // replica is down, until the --patience timeout expires.
  clickhouse::Tables discover_tables(Url seed_url,
                                     const clickhouse::TableSelector& table_selector) const;
  clickhouse::Tables discover_tables(const CliContext& context) const;
  int run_job(const CliContext& context, clickhouse::Tables tables,
              std::unique_ptr<clickhouse::MoveStrategy> strategy) const;
};

}  // namespace shunt::cli
