#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/http_server.h"

namespace shunt {

// Builds a response in the Prometheus text format. Samples may be added in any order, and label
// values may contain any bytes. Not thread-safe: each scrape uses a separate instance.
class MetricsWriter {
 public:
  using Labels = std::vector<std::pair<std::string_view, std::string>>;

  template <typename Number>
  void add_gauge(std::string_view name, std::string_view help_text, Number value,
                 const Labels& labels = {}) {
    add_sample("gauge", name, help_text, static_cast<double>(value), labels);
  }
  // Adds a sample of a monotonically increasing metric. `name` must end in _total.
  template <typename Number>
  void add_counter(std::string_view name, std::string_view help_text, Number value,
                   const Labels& labels = {}) {
    add_sample("counter", name, help_text, static_cast<double>(value), labels);
  }

  HttpServerResponse build_response() const;

 private:
  void add_sample(std::string_view type, std::string_view name, std::string_view help_text,
                  double value, const Labels& labels);

  std::map<std::string, std::string, std::less<>> text_by_metric_name_;
};

// Serves GET /metrics until it is destroyed:
//
//   const MetricsServer server(parse_listen_address("127.0.0.1:9104"), [&](MetricsWriter& writer) {
//     writer.add_gauge("shunt_router_clients", "Connected clients.", client_count.load());
//     writer.add_counter("shunt_router_errors_total", "Errors.", error_count, {{"shard", "1"}});
//   });
//
// There is no authentication. Cross-origin browser requests are rejected, and a server on a
// loopback address also requires a loopback Host header.
class MetricsServer : public HttpServer {
 public:
  // `collect_metrics` is called for each scrape, concurrently on the server's threads. Throws
  // PreconditionError if `address` cannot be bound.
  MetricsServer(const Url& address, std::function<void(MetricsWriter&)> collect_metrics);
};

}  // namespace shunt
