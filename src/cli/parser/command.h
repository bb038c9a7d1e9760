#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "base/units.h"

namespace CLI {
class App;
}

namespace shunt::job {
class Job;
struct RunOptions;
}  // namespace shunt::job

namespace shunt::cli {

constexpr int kExitSuccess = 0;
constexpr int kExitFailure = 1;
constexpr int kExitPreconditionError = 2;
constexpr int kExitPartialSuccess = 3;

// An invalid combination of arguments, thrown by a command's action. run_command_line() appends ";
// see `shunt COMMAND --help`" to the message.
class UsageError : public PreconditionError {
 public:
  using PreconditionError::PreconditionError;
};

// The arguments and environment of this process. Passwords are stored separately from `arguments`,
// so that they cannot leak into an error message or the journal.
struct CliContext {
  std::vector<std::string> arguments;
  // Maps each redacted URL in `arguments` to the original URL with its password.
  std::map<std::string, std::string> unredacted_urls;
  // The default password for server URLs that contain none.
  std::optional<std::string> password;
  std::optional<std::string> journal_password;
  // Runs the command in the given context's `arguments` and returns its exit status.
  int (*dispatch)(const CliContext&) = nullptr;

  // `restart_mode` and `journal_location` are set when `shunt jobs` reruns a stored command.
  enum class RestartMode { kNone, kResume, kAbort };
  RestartMode restart_mode = RestartMode::kNone;
  std::string journal_location;
  // Set when `shunt worker` reruns a stored command. The job is then passed to this callback
  // instead of the job runner.
  std::function<void(job::Job&, const job::RunOptions&)> remote_worker_callback;

  // Returns `argument` with its original password restored, if one was redacted.
  std::string get_unredacted_argument(const std::string& argument) const {
    return unredacted_urls.contains(argument) ? unredacted_urls.at(argument) : argument;
  }
};

struct CommandSpec;

// Registers subcommands with the argument parser. `app` and `context` must outlive this object.
class CommandRegistry {
 public:
  using Action = std::function<int()>;

  CommandRegistry(CLI::App& app, const CliContext& context) : app_(app), context_(context) {}

  const CliContext& get_context() const { return context_; }
  CLI::App& get_root_command() { return app_; }
  const CommandSpec& get_root_spec() const;
  // Adds a top-level command that only contains subcommands.
  CLI::App& add_group(const std::string& name, const std::string& description);
  // Adds a subcommand to `parent`. `action` runs after all flags are parsed and returns the exit
  // status; it may throw UsageError. `examples` contains one complete command line per line, and
  // the tests execute each of them.
  CLI::App& add_command(CLI::App& parent, const std::string& name, const std::string& description,
                        const std::string& examples, Action action);

 private:
  CLI::App& app_;
  const CliContext& context_;
};

// The following functions wrap CLI11, so that only one source file has to compile its header.
enum class Requirement { kOptional, kRequired };
using OptionSetter = std::function<void(const std::string&)>;
void add_flag(CLI::App& command, const std::string& name, bool& destination,
              const std::string& description);
// Adds an option that takes a value. `setter` is called once per value and may throw
// PreconditionError. `name` has the form "--rate AMOUNT", or "URL" for a positional argument. The
// suffix "..." makes the option repeatable, and a value name such as "a|b" lists the valid choices.
void add_option(CLI::App& command, const std::string& name, const OptionSetter& setter,
                const std::string& description, Requirement requirement = Requirement::kOptional);
inline OptionSetter make_string_setter(std::string& destination) {
  return [&destination](const std::string& text) { destination = text; };
}
template <typename Value>
OptionSetter make_choice_setter(
    Value& destination, std::vector<std::pair<std::string, std::type_identity_t<Value>>> choices) {
  return [&destination, choices = std::move(choices)](const std::string& text) {
    for (const auto& [name, choice] : choices) {
      if (name == to_lowercase(text)) return void(destination = choice);
    }
    throw PreconditionError(
        "invalid value '{}'; expected {}", text,
        join_strings(choices, " or ", [](const auto& entry) { return entry.first; }));
  };
}

// Registers `listener` to be called with any exception that the action of `command` throws.
using FailureListener = std::function<void(const std::exception&)>;
void set_failure_listener(CLI::App& command, FailureListener listener);

// Parses `context.arguments` against the commands that `register_commands` adds, and runs the
// selected command. Returns its exit status and propagates its exceptions.
int run_command_line(const CliContext& context,
                     const std::function<void(CommandRegistry&)>& register_commands);

}  // namespace shunt::cli
