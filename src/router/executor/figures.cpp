#include "router/executor/figures.h"

#include <format>

namespace shunt::router {

void collect_figures(const Site& site, MetricsWriter& metrics) {
  const auto view = site.watch.get_snapshot();
  metrics.add_gauge("shunt_router_clients", "Clients that are connected.", site.roster.size());
  metrics.add_gauge("shunt_router_map_version", "The version of the map in use.",
                    view->routing_schema->metadata.version);
  metrics.add_counter("shunt_router_requests_total", "Requests from clients.",
                      site.counts.requests.load());
  metrics.add_counter("shunt_router_errors_total", "Requests that ended with an error.",
                      site.counts.errors.load());
  for (sharding::ShardId shard : view->get_map().get_shard_ids()) {
    const sharding::ShardStatus& standing = view->shards.at(shard);
    const MetricsWriter::Labels labels{{"shard", std::format("{}", shard)}};
    const bool serves = standing.is_serving(Clock::now());
    metrics.add_gauge("shunt_router_shard_up", "Whether the shard can be read.", serves, labels);
    metrics.add_gauge("shunt_router_shard_writable", "Whether the shard can be written.",
                      serves && standing.is_writable, labels);
  }
}

}  // namespace shunt::router
