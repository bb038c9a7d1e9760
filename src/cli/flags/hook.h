#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace shunt::cli {

// Runs the --hook command `shell_command`, unless it is empty, and waits for it to exit. `event`
// must be an object with a `state` field. A hook failure is only logged, as JSON if `use_json` is
// set.
void run_hook(const std::string& shell_command, const nlohmann::json& event,
              const std::string& message, bool use_json);

}  // namespace shunt::cli
