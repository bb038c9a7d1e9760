#include <format>

#include "base/json.h"
#include "base/strings.h"
#include "cli/commands/dispatch.h"
#include "cli/flags/credential_flags.h"
#include "cli/flags/job_flags.h"
#include "cli/flags/signal_handler.h"
#include "ui/http_handler.h"

namespace shunt::cli {
namespace {

struct UiFlags {
  std::string journal_location;
  Url listen_address = parse_listen_address("127.0.0.1:8470");
  std::string token;
  bool use_json = false;
};

std::string read_token(const std::string& path) {
  constexpr size_t kMinTokenLength = 16;
  std::string token(trim_whitespace(read_password(path)));
  if (token.size() >= kMinTokenLength && std::ranges::all_of(token, [](char character) {
        return character > ' ' && character < 127 && character != '%';
      })) {
    return token;
  }
  throw PreconditionError(
      "token file {} must contain a token of {} or more printable ASCII characters, without "
      "whitespace or %",
      path, kMinTokenLength);
}

int serve_ui(const CliContext& context, const UiFlags& flags) {
  const SignalHandler signal_handler;
  if (!flags.use_json) warn_about_redis_journal(flags.journal_location);
  // The short outage timeout lets the UI report an unreachable Redis immediately, whereas a job
  // would wait for it.
  const auto journal = job::open_journal(
      context.get_unredacted_argument(flags.journal_location),
      {.password = context.journal_password, .reconnect_timeout = std::chrono::seconds(1)});
  const bool is_token_generated = flags.token.empty();
  const ui::HttpHandlerOptions options{
      .journal_name = job::get_journal_display_name(flags.journal_location),
      .token = is_token_generated
                   ? generate_random_token() + generate_random_token() + generate_random_token()
                   : flags.token,
      .is_loopback_server = is_loopback(flags.listen_address.host)};
  const HttpServer server(flags.listen_address, [&](const HttpServerRequest& request) {
    return ui::handle_request(request, *journal, options);
  });

  nlohmann::json output_json = {
      {"url", std::format("http://{}/", server.get_address().get_address())}};
  std::string page_url = output_json["url"];
  if (is_token_generated) {
    output_json["token"] = options.token;
    page_url += "#token=" + options.token;
  }
  print_report({std::format("The jobs of {} are at\n{}\n", options.journal_name, page_url),
                to_display_json(output_json)},
               flags.use_json);
  while (sleep_for(std::chrono::hours(1), signal_handler.get_stop_token())) {
  }
  return kExitSuccess;
}

}  // namespace

void add_ui_command(CommandRegistry& registry) {
  auto flags = std::make_shared<UiFlags>();
  CLI::App& command =
      registry.add_command(registry.get_root_command(), "ui",
                           "Serve a web UI, a JSON API and /metrics for a journal's jobs",
                           "shunt ui --listen 127.0.0.1:8470",
                           [flags, &registry] { return serve_ui(registry.get_context(), *flags); });
  add_option(
      command, "--listen HOST:PORT",
      [flags](const auto& text) { flags->listen_address = parse_listen_address(text); },
      "The listen address (default 127.0.0.1:8470). On a non-loopback address, reads also require "
      "the token");
  add_option(
      command, "--token-file PATH", [flags](const auto& path) { flags->token = read_token(path); },
      "Read the access token from this file. By default, shunt generates and prints a token");
  add_journal_option(command, flags->journal_location);
  add_json_flag(command, flags->use_json);
}

}  // namespace shunt::cli
