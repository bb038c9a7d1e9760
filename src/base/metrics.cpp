#include "base/metrics.h"

#include <format>

#include "base/json.h"
#include "base/strings.h"

namespace shunt {
namespace {

std::string escape_label_value(const std::string& text) {
  // Prometheus rejects the entire scrape if any label value contains invalid UTF-8.
  const std::string valid_utf8 = nlohmann::json::parse(to_display_json(text));
  return replace_all(replace_all(replace_all(valid_utf8, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n");
}

}  // namespace

void MetricsWriter::add_sample(std::string_view type, std::string_view name,
                               std::string_view help_text, double value, const Labels& labels) {
  std::string& text = text_by_metric_name_[std::string(name)];
  if (text.empty()) text = std::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help_text, type);
  const std::string label_list = join_strings(labels, ",", [](const auto& label) {
    return std::format("{}=\"{}\"", label.first, escape_label_value(label.second));
  });
  text +=
      std::format("{}{} {:.16g}\n", name, label_list.empty() ? "" : "{" + label_list + "}", value);
}

HttpServerResponse MetricsWriter::build_response() const {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = join_strings(text_by_metric_name_, "",
                               [](const auto& family) { return family.second; })};
}

MetricsServer::MetricsServer(const Url& address,
                             std::function<void(MetricsWriter&)> collect_metrics)
    : HttpServer(
          address,
          [is_loopback_server = is_loopback(address.host),
           collect_metrics =
               std::move(collect_metrics)](const HttpServerRequest& request) -> HttpServerResponse {
            if (request.is_cross_origin || (is_loopback_server && !request.has_loopback_host)) {
              return {.status_code = 403,
                      .body =
                          "Forbidden: the request is cross-origin, or its Host header is not "
                          "the listen address.\n"};
            }
            if (request.method != "GET" || request.path != "/metrics") {
              return {.status_code = 404,
                      .body = "Not found: the only endpoint is GET /metrics.\n"};
            }
            MetricsWriter metrics;
            collect_metrics(metrics);
            return metrics.build_response();
          }) {}

}  // namespace shunt
