#include "base/http_server.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include "base/file_descriptor.h"
#include "base/http_client.h"

namespace shunt {
namespace {

TEST(HttpServer, ServesRequestsOnDescriptorsAboveFdSetSize) {
  rlimit descriptor_limit{};
  getrlimit(RLIMIT_NOFILE, &descriptor_limit);
  descriptor_limit.rlim_cur = descriptor_limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptor_limit);
  std::vector<FileDescriptor> descriptors;
  while (descriptors.size() < FD_SETSIZE) descriptors.emplace_back(open("/dev/null", O_RDONLY));
  const HttpServer server(
      parse_listen_address("127.0.0.1:0"),
      [](const HttpServerRequest& request) { return HttpServerResponse{.body = request.path}; });

  const HttpClient client(server.get_address(), {});
  EXPECT_EQ(client.send_request({.target = "/a%20b", .method = "GET", .headers = {}}).body, "/a b");
}

TEST(HttpServer, IsLoopbackAcceptsOnlyLoopbackHosts) {
  for (const char* host : {"localhost", "127.9.0.1", "::1"}) EXPECT_TRUE(is_loopback(host));
  for (const char* host : {"0.0.0.0", "::", "128.0.0.1", "127.0.0.1.test", ""}) {
    EXPECT_FALSE(is_loopback(host));
  }
}

}  // namespace
}  // namespace shunt
