#include "cli/cli.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <print>
#include <span>

#include "base/error.h"
#include "base/strings.h"
#include "base/url.h"
#include "cli/commands/dispatch.h"
#include "cli/flags/output.h"

namespace shunt::cli {
namespace {

int report_error(const CliContext& context, const std::exception& error) {
  const job::JobReport error_report = describe_failure(error);
  if (std::ranges::contains(context.arguments, "--json")) print_report(error_report, true);
  std::println(stderr, "shunt: {}", error_report.text);
  return is_instance<PreconditionError>(error) ? kExitPreconditionError : kExitFailure;
}

// Prepends "http://" to a value of --source, --dest, --pd or -u that has credentials but no scheme.
// These flags accept such addresses, and password redaction only recognizes URLs with a scheme.
std::string add_default_scheme(std::string argument, const std::string& previous_argument) {
  if (argument.contains("://") || !argument.contains('@')) return argument;
  for (std::string flag_name : {"--source", "--dest", "--pd", "-u"}) {
    if (previous_argument == flag_name) return "http://" + argument;
    if (argument.starts_with(flag_name + "="))
      return argument.insert(flag_name.size() + 1, "http://");
  }
  return argument;
}

std::optional<std::string> consume_secret_variable(const char* variable_name) {
  std::optional<std::string> secret;
  if (const char* value = std::getenv(variable_name)) secret = value;
  unsetenv(variable_name);  // Child processes must not inherit the secret.
  return secret;
}

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  CliContext context{.dispatch = dispatch_command};
  for (char* argument : std::span(argv, argc).subspan(1)) {
    std::string unredacted_argument =
        add_default_scheme(argument, context.arguments.empty() ? "" : context.arguments.back());
    std::string redacted_argument = redact_password(unredacted_argument);
    context.arguments.push_back(redacted_argument);
    if (redacted_argument == unredacted_argument) continue;
    size_t value_offset =
        unredacted_argument.starts_with("--") ? unredacted_argument.find('=') + 1 : 0;
    context.unredacted_urls[redacted_argument.substr(value_offset)] =
        unredacted_argument.substr(value_offset);
    // `ps` displays the memory of `argv`, so the password is overwritten there too.
    std::strncpy(argument, redacted_argument.c_str(), std::strlen(argument));
  }
  context.password = consume_secret_variable("SHUNT_PASSWORD");
  context.journal_password = consume_secret_variable("SHUNT_JOURNAL_PASSWORD");

  try {
    return dispatch_command(context);
  } catch (const std::exception& error) {
    return report_error(context, error);
  }
}

}  // namespace shunt::cli
