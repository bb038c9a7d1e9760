#include "cli/flags/hook.h"

#include "base/json.h"
#include "base/subprocess.h"
#include "cli/flags/output.h"

namespace shunt::cli {

void run_hook(const std::string& shell_command, const nlohmann::json& event,
              const std::string& message, bool use_json) {
  constexpr std::chrono::seconds kHookTimeout(30);
  constexpr size_t kMaxMessageBytes = 4000;
  if (shell_command.empty()) return;
  try {
    run_subprocess(
        {.display_name = "the hook",
         .arguments = {"/bin/sh", "-c", shell_command},
         .environment = {"SHUNT_EVENT=" + event.at("state").get<std::string>(),
                         "SHUNT_JOB=" + (event.contains("job") ? event["job"].dump() : ""),
                         "SHUNT_MESSAGE=" + message.substr(0, kMaxMessageBytes)}},
        to_display_json(event) + "\n", kHookTimeout);
  } catch (const std::exception& error) {
    job::ProgressPrinter(get_progress_style(false, use_json), "").log_message(error.what());
  }
}

}  // namespace shunt::cli
