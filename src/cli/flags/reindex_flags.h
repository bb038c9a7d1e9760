#pragma once

#include <filesystem>

#include "cli/flags/credential_flags.h"
#include "cli/flags/job_flags.h"
#include "reindex/model/options.h"

namespace shunt::cli {

// The connection flags of the source or the destination cluster.
struct ClusterFlags {
  std::string flag_name;  // Either "source" or "dest".
  std::string address;
  std::optional<std::string> password;
  std::optional<std::string> api_key;
  std::string ca_file;
  std::string aws_region;

  reindex::Endpoint build_endpoint(const CliContext& context,
                                   const CredentialFlags& shared_credentials) const;
};

// A setting that can be specified by a flag or in the configuration file. The flag takes
// precedence.
struct ReindexSetting {
  // The flag in the syntax of add_option(). Empty if the setting has no flag.
  std::string flag_spec;
  // The key in the configuration file. Dots separate the keys of nested objects.
  std::string config_key;
  OptionSetter setter;
  std::string description;
  // The destination of a boolean flag, which has no `setter`. Null for other settings.
  bool* boolean_destination = nullptr;
  bool is_set_by_flag = false;
};

struct ReindexFlags {
  ReindexFlags();
  ReindexFlags(const ReindexFlags&) = delete;
  ReindexFlags& operator=(const ReindexFlags&) = delete;

  void register_options(CLI::App& command);
  // Merges the flags with the configuration file and the environment, and validates the result.
  // Throws PreconditionError.
  reindex::Options build_options(const CliContext& context);

  JobFlags job_flags;

 private:
  void add_cluster_settings(ClusterFlags& cluster, const std::string& config_section);
  void read_configuration(const nlohmann::json& object, const std::string& key_prefix);

  std::vector<ReindexSetting> settings_;
  std::string config_path_;
  std::filesystem::path base_directory_;  // Relative paths are resolved against this directory.
  CredentialFlags credentials_;
  ClusterFlags source_{"source"};
  ClusterFlags destination_{"dest"};
  std::map<std::string, std::string> redis_settings_;
  reindex::Options options_;
};

}  // namespace shunt::cli
