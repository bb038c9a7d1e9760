#pragma once

#include "base/http_server.h"
#include "job/journal/journal.h"

namespace shunt::ui {

struct HttpHandlerOptions {
  std::string journal_name;  // The page header displays this name.
  std::string token;
  // If true, GET requests with a loopback Host header need no token.
  bool is_loopback_server = false;
};

// Handles a request for the static files, the JSON API or /metrics of `journal`. Thread-safe.
HttpServerResponse handle_request(const HttpServerRequest& request, job::Journal& journal,
                                  const HttpHandlerOptions& options);

}  // namespace shunt::ui
