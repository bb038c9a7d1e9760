#include "router/executor/server.h"

#include <sys/resource.h>

#include <format>
#include <future>
#include <list>
#include <print>

#include "base/unix_time.h"
#include "router/executor/figures.h"
#include "router/executor/session.h"
#include "sharding/metadata/active_map.h"
#include "sharding/topology/pause_listener.h"
#include "sharding/topology/xa_recovery.h"

namespace shunt::router {
namespace {

void log_line(const std::string& line) {
  std::println(stderr, "[{}] {}", format_local_time(), line);
}

// Each client needs a descriptor for itself, and one for each shard.
void allow_many_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void accept_clients(Listener& listener, const Site& site, size_t most,
                    const std::stop_token& stop) {
  std::list<std::future<void>> sessions;
  while (!stop.stop_requested()) {
    auto connection = listener.accept();
    sessions.remove_if(
        [](auto& each) { return each.wait_for(milliseconds()) == std::future_status::ready; });
    if (!connection) continue;
    if (sessions.size() >= most) {
      turn_away(std::move(*connection));
      continue;
    }
    try {
      sessions.push_back(
          std::async(std::launch::async, serve_client, std::cref(site), std::move(*connection)));
    } catch (const std::system_error& error) {
      site.log(std::format("no thread for a client: {}", error.what()));
    }
  }
  for (const auto& each : sessions) {
    while (each.wait_for(milliseconds(10)) != std::future_status::ready)
      site.roster.interrupt_all();
  }
}

}  // namespace

void serve(const sharding::ShardMap& file, const sharding::Accounts& accounts,
           const ServerOptions& options, const std::stop_token& stop) {
  const bool has_tls = !options.certificate_file.empty();
  if (has_tls == options.key_file.empty() || (options.requires_tls && !has_tls)) {
    throw PreconditionError("TLS for clients needs both --tls-cert and --tls-key");
  }
  const TlsContext client_tls =
      has_tls ? create_server_tls_context(options.certificate_file, options.key_file) : nullptr;
  const TlsContext shard_tls = create_client_tls_context(accounts.get_tls_options());
  const sharding::ShardId home =
      options.home.value_or(file.this_shard.value_or(file.get_metadata_shard()));
  if (options.home && !file.shards.contains(home))
    throw PreconditionError("the map has no shard {}", home);
  allow_many_descriptors();

  const sharding::ShardMetadata live = sharding::find_or_install_map(file, accounts, stop);
  if (live.map_json != file.to_json()) {
    log_line(
        std::format("the file differs from the active map, version {}, which holds; "
                    "`shunt shards apply` changes it",
                    live.version));
  }
  sharding::TopologyMonitor watch(live, accounts, log_line, stop);
  sharding::InFlightTracker traffic;
  const sharding::PauseListener standby(watch, traffic, accounts);
  const sharding::XaRecovery recovery(watch, accounts, log_line);
  Roster roster;
  Counts counts;
  const Site site{
      accounts, watch, traffic, roster, counts, log_line, home, client_tls, options.requires_tls,
      shard_tls};
  std::optional<MetricsServer> metrics;
  if (options.metrics)
    metrics.emplace(*options.metrics, std::bind_front(collect_figures, std::cref(site)));
  Listener listener(options.listen);
  log_line("listening on " + options.listen.get_address());
  accept_clients(listener, site, options.most_clients, stop);
}

}  // namespace shunt::router
