#pragma once

#include "base/metrics.h"
#include "router/executor/site.h"

namespace shunt::router {

// What a router tells Prometheus.
void collect_figures(const Site& site, MetricsWriter& metrics);

}  // namespace shunt::router
