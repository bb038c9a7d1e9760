#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/url.h"

namespace shunt {

// Parses an address such as "127.0.0.1:8470" or "[::1]:8470". Port 0 selects any free port. Throws
// PreconditionError if `text` is invalid.
Url parse_listen_address(const std::string& text);

struct HttpServerRequest {
  std::string method;  // A HEAD request is reported as GET.
  std::string path;
  std::multimap<std::string, std::string> query_parameters;
  std::string authorization;  // The value of the Authorization header.
  // Whether the Host header is localhost or a loopback address. It is false in a DNS rebinding
  // attack, where the browser sends the attacker's host name.
  bool has_loopback_host = false;
  // Whether the Origin or Sec-Fetch-Site header shows that a page of another origin sent the
  // request.
  bool is_cross_origin = false;
};

struct HttpServerResponse {
  int status_code = 200;
  std::string content_type = "text/plain; charset=utf-8";
  std::string body;
};

// Serves HTTP on background threads until it is destroyed. It accepts request headers of up to 16
// KiB and ignores request bodies. Its response headers forbid framing, caching, and scripts from
// other origins.
class HttpServer {
 public:
  // The handler is called concurrently. An exception results in a response with status 500.
  using Handler = std::function<HttpServerResponse(const HttpServerRequest&)>;

  // Throws PreconditionError if `address` cannot be bound.
  HttpServer(Url address, Handler handler);
  ~HttpServer();

  // Returns the listen address with the bound port, which differs from a requested port of 0.
  const Url& get_address() const { return address_; }

 private:
  class Listener;
  Url address_;
  std::unique_ptr<Listener> listener_;
};

// Returns whether `host` is "localhost", an address in 127.0.0.0/8, or ::1.
bool is_loopback(const std::string& host);

}  // namespace shunt
