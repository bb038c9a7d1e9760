#pragma once

#include <filesystem>

#include "base/url.h"

namespace shunt::clickhouse {

// Returns the HTTP address and credentials of the first node of `cluster_name`, as defined in the
// server configuration at `config_path`. It merges the config.d and conf.d directories and resolves
// incl and from_env attributes. The node is assumed to use the HTTP port in this configuration.
// Throws PreconditionError if a file is invalid or the cluster or port is undefined.
Url read_first_node_url(const std::filesystem::path& config_path, const std::string& cluster_name);

}  // namespace shunt::clickhouse
