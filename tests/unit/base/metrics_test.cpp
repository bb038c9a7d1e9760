#include "base/metrics.h"

#include <gmock/gmock.h>

#include "base/http_client.h"

namespace shunt {
namespace {

HttpResponse send_get_request(const HttpServer& server, const std::string& path,
                              std::vector<std::string> headers = {}) {
  return HttpClient(server.get_address(), {})
      .send_request({.target = path, .method = "GET", .headers = std::move(headers)});
}

TEST(MetricsWriter, GroupsSamplesByNameAndEscapesLabelValues) {
  MetricsWriter metrics;
  metrics.add_counter("b_total", "Bs.", 1234567890123ULL, {{"shard", "1"}});
  metrics.add_gauge("a", "An a.", 0.5);
  metrics.add_counter("b_total", "Bs.", 2, {{"shard", "\"\\\n\xff"}, {"kind", ""}});

  EXPECT_EQ(metrics.build_response().body,
            "# HELP a An a.\n# TYPE a gauge\na 0.5\n"
            "# HELP b_total Bs.\n# TYPE b_total counter\nb_total{shard=\"1\"} 1234567890123\n"
            "b_total{shard=\"\\\"\\\\\\n\uFFFD\",kind=\"\"} 2\n");
}

TEST(MetricsServer, ServesScrapesAndRejectsCrossOriginRequests) {
  const MetricsServer server(parse_listen_address("127.0.0.1:0"),
                             [](MetricsWriter& metrics) { metrics.add_gauge("up", "Up.", 1); });

  EXPECT_THAT(send_get_request(server, "/metrics").body, testing::EndsWith("\nup 1\n"));
  EXPECT_EQ(send_get_request(server, "/").status_code, 404);
  EXPECT_EQ(send_get_request(server, "/metrics", {"Host: other-site.test"}).status_code, 403);
  EXPECT_EQ(send_get_request(server, "/metrics", {"Origin: http://other-site.test"}).status_code,
            403);
}

}  // namespace
}  // namespace shunt
