#pragma once

#include <optional>

#include "base/http_server.h"

namespace shunt::ui {

// Returns the response for the embedded static file at `path`, or nullopt if there is none.
std::optional<HttpServerResponse> find_static_asset(const std::string& path);

}  // namespace shunt::ui
