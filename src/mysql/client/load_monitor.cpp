#include "mysql/client/load_monitor.h"

#include <format>

#include "base/strings.h"
#include "base/units.h"

namespace shunt::mysql {
namespace {

const QueryLimits kProbeLimits{std::chrono::seconds(3)};

}  // namespace

LoadMonitor::LoadMonitor(const ServerInfo& server_info, const LoadMonitorOptions& options)
    : flavor_(server_info.flavor), options_(options), server_pool_(server_info.endpoint) {
  for (Endpoint endpoint : options.replicas ? *options.replicas : discover_replicas()) {
    endpoint.database.clear();
    replica_pools_.emplace_back(endpoint);
  }
}

void LoadMonitor::validate_replicas() {
  for (ConnectionPool& replica_pool : replica_pools_) {
    try {
      read_replica_lag(replica_pool);
    } catch (const Error& error) {
      throw PreconditionError(
          "cannot read a replica's lag: {}. Specify each replica with --replica URL, or disable "
          "lag monitoring with --replica none",
          error.what());
    }
  }
}

std::vector<Endpoint> LoadMonitor::discover_replicas() {
  if (flavor_ == Flavor::kTiDb) return {};
  QueryResult replica_list;
  try {
    replica_list =
        server_pool_.execute(flavor_ == Flavor::kMariaDb ? "SHOW SLAVE HOSTS" : "SHOW REPLICAS");
  } catch (const QueryError& error) {
    if (!error.is_access_denied()) throw;
    can_list_replicas_ = false;
  }
  std::vector<Endpoint> endpoints;
  for (size_t i = 0; i < replica_list.rows.size(); ++i) {
    if (replica_list.get_string(i, 1).empty()) {
      throw PreconditionError(
          "the replica with server ID {} does not set report_host. Specify each replica with "
          "--replica URL, or disable lag monitoring with --replica none",
          replica_list.get_string(i, 0));
    }
    endpoints.push_back(server_pool_.get_endpoint());
    endpoints.back().url.host = replica_list.get_string(i, "Host");
    endpoints.back().url.port =
        static_cast<uint16_t>(std::stoul(replica_list.get_string(i, "Port")));
  }
  return endpoints;
}

uint64_t LoadMonitor::count_running_statements() {
  if (flavor_ != Flavor::kTiDb) {
    return server_pool_.execute("SHOW GLOBAL STATUS LIKE 'Threads_running'", kProbeLimits)
        .get_uint64(0, 1);
  }
  return server_pool_
      .execute(
          "SELECT COUNT(*) FROM information_schema.CLUSTER_PROCESSLIST WHERE COMMAND <> 'Sleep'",
          kProbeLimits)
      .get_uint64();
}

std::optional<std::chrono::seconds> LoadMonitor::read_replica_lag(
    ConnectionPool& replica_pool) const {
  const bool is_mariadb = flavor_ == Flavor::kMariaDb;
  const QueryResult status = replica_pool.execute(
      is_mariadb ? "SHOW ALL SLAVES STATUS" : "SHOW REPLICA STATUS", kProbeLimits);
  if (status.rows.empty())
    throw NonRetryableError("{} is not a replica: its replication status is empty",
                            replica_pool.get_endpoint().url.get_address());
  std::chrono::seconds max_lag{};
  for (size_t i = 0; i < status.rows.size(); ++i) {
    std::string lag_seconds =
        status.get_string(i, is_mariadb ? "Seconds_Behind_Master" : "Seconds_Behind_Source");
    if (lag_seconds.empty()) return std::nullopt;
    // SQL_Delay is an intentional replication delay, so only the lag in excess of it counts.
    max_lag =
        std::max(max_lag, std::chrono::seconds(std::stoll(lag_seconds) -
                                               std::stoll(status.get_string(i, "SQL_Delay"))));
  }
  return max_lag;
}

job::LoadStatus LoadMonitor::read_load_status(uint64_t own_statement_count) {
  using Level = job::LoadStatus::Level;
  job::LoadStatus load_status;
  auto update_status = [&](double utilization, const std::string& reason) {
    auto level = utilization > 1     ? Level::kPause
                 : utilization > 0.5 ? Level::kSlowDown
                                     : Level::kNormal;
    if (level > load_status.level) load_status = {level, reason};
  };
  const uint64_t other_statement_count =
      std::max(count_running_statements(), own_statement_count + 1) - own_statement_count - 1;
  update_status(static_cast<double>(other_statement_count) / static_cast<double>(options_.max_load),
                std::format("{} is running {}", server_pool_.get_endpoint().url.get_address(),
                            format_plural(other_statement_count, "other statement")));
  for (ConnectionPool& replica_pool : replica_pools_) {
    const std::string replica_name = "replica " + replica_pool.get_endpoint().url.get_address();
    try {
      auto lag = read_replica_lag(replica_pool);
      if (!lag) return {Level::kPause, replica_name + " is not replicating"};
      update_status(std::chrono::duration<double>(*lag) / options_.max_lag,
                    std::format("{} is lagging by {} s", replica_name, lag->count()));
    } catch (const Error& error) {
      return {Level::kPause, std::format("cannot read a replica's lag: {}", error.what())};
    }
  }
  return load_status;
}

std::string LoadMonitor::describe_limits() const {
  std::string description =
      std::format("pauses above {}", format_plural(options_.max_load, "running statement"));
  if (!can_list_replicas_)
    return description +
           "; monitors NO replica: this account lacks the privilege to list replicas (see "
           "--replica)";
  if (replica_pools_.empty()) return description + "; no replica is monitored";
  return std::format("{}, or above {} of lag on {}", description, format_duration(options_.max_lag),
                     join_strings(replica_pools_, ", ", [](auto& pool) {
                       return pool.get_endpoint().url.get_address();
                     }));
}

}  // namespace shunt::mysql
