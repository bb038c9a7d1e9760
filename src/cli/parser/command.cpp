#include "cli/parser/command.h"

#include <CLI/CLI.hpp>
#include <print>

#include "base/error.h"
#include "base/strings.h"
#include "cli/parser/command_spec.h"

namespace shunt::cli {
namespace {

// A CLI::App with its CommandSpec and callbacks. Every CLI::App in this file is a CommandParser,
// which makes the downcast in as_command_parser() safe.
struct CommandParser final : CLI::App {
  CommandParser(const std::string& name, const std::string& description, CommandParser* parent)
      : CLI::App(description, name, parent),
        spec{parent != nullptr ? parent->spec.path + " " + name : name, description} {
    set_help_flag("-h,--help");
    spec.parameters.push_back({{"-h", "--help"}, "", "Print this help"});
    if (parent != nullptr) parent->spec.subcommands.push_back(&spec);
  }

  CommandSpec spec;
  CommandRegistry::Action action;
  FailureListener failure_listener;
};

CommandParser& as_command_parser(CLI::App& app) { return static_cast<CommandParser&>(app); }

CommandParser& add_parser(CLI::App& parent, const std::string& name,
                          const std::string& description) {
  return as_command_parser(*parent.add_subcommand(
      std::make_shared<CommandParser>(name, description, &as_command_parser(parent))));
}

ParameterSpec& add_parameter(CLI::App& command, std::string_view names,
                             const std::string& description) {
  const auto flag_names = split_string(names, ',');
  auto& parameters = as_command_parser(command).spec.parameters;
  // The --help entry must remain the last element of `parameters`.
  return *parameters.insert(parameters.end() - 1,
                            {{flag_names.begin(), flag_names.end()}, "", description});
}

// Returns the innermost command or group below `parser` that the arguments selected. Throws
// PreconditionError for an unexpected argument.
CommandParser& find_selected_command(CommandParser& parser, const CommandSpec& root_spec) {
  for (const std::string& argument : parser.remaining()) {
    if (argument != "--")
      throw PreconditionError("{}", describe_unexpected_argument(argument, parser.spec, root_spec));
  }
  const auto subcommands = parser.get_subcommands();
  return subcommands.empty()
             ? parser
             : find_selected_command(as_command_parser(*subcommands.front()), root_spec);
}

// Returns `arguments` in reverse order, as CLI11 expects. Rewrites `shunt help dml` to `shunt dml
// --help`.
std::vector<std::string> build_parser_arguments(const std::vector<std::string>& arguments) {
  std::vector<std::string> parser_arguments(arguments.rbegin(), arguments.rend());
  if (parser_arguments.empty() || parser_arguments.back() != "help") return parser_arguments;
  parser_arguments.pop_back();
  parser_arguments.insert(parser_arguments.begin(), "--help");
  return parser_arguments;
}

std::string describe_parse_error(const CLI::ParseError& error, const CommandSpec& spec) {
  if (!spec.subcommands.empty())
    return "missing subcommand; expected one of: " +
           join_strings(spec.subcommands, ", ", &CommandSpec::get_name);
  std::string error_message = error.what();
  if (!is_instance<CLI::ArgumentMismatch>(error)) return error_message;
  return error_message.substr(0, error_message.find(':')) +
         (error_message.contains("At Most") ? " is specified more than once" : " requires a value");
}

int run_action(const CommandParser& command) {
  try {
    return command.action();
  } catch (const UsageError& error) {
    throw PreconditionError("{}; see `{} --help`", error.what(), command.spec.path);
  }
}

}  // namespace

const CommandSpec& CommandRegistry::get_root_spec() const { return as_command_parser(app_).spec; }

CLI::App& CommandRegistry::add_group(const std::string& name, const std::string& description) {
  return *add_parser(app_, name, description).require_subcommand(1);
}

CLI::App& CommandRegistry::add_command(CLI::App& parent, const std::string& name,
                                       const std::string& description, const std::string& examples,
                                       Action action) {
  CommandParser& command = add_parser(parent, name, description);
  for (auto line : split_string(examples, '\n'))
    command.spec.examples.emplace_back(trim_whitespace(line));
  command.action = std::move(action);
  return command;
}

void add_flag(CLI::App& command, const std::string& name, bool& destination,
              const std::string& description) {
  command.add_flag(name, destination);
  add_parameter(command, name, description);
}

void add_option(CLI::App& command, const std::string& name, const OptionSetter& setter,
                const std::string& description, Requirement requirement) {
  const bool is_repeatable = name.ends_with("...");
  const auto name_tokens =
      split_string(std::string_view(name).substr(0, name.size() - (is_repeatable ? 3 : 0)), ' ');
  const std::string option_name(name_tokens.front());
  ParameterSpec& parameter = add_parameter(command, option_name, description);
  parameter.value_name = name_tokens.size() > 1 ? name_tokens[1] : "";
  parameter.is_required = requirement == Requirement::kRequired;
  parameter.is_repeatable = is_repeatable;
  CLI::callback_t callback = [setter,
                              display_name = parameter.names.back()](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) setter(value);
    } catch (const PreconditionError& error) {
      throw PreconditionError("{}: {}", display_name, error.what());
    }
    return true;
  };
  CLI::Option* cli_option = command.add_option(option_name, callback);
  cli_option
      ->multi_option_policy(is_repeatable ? CLI::MultiOptionPolicy::TakeAll
                                          : CLI::MultiOptionPolicy::Throw)
      ->required(parameter.is_required);
  if (is_repeatable && !parameter.is_flag()) cli_option->expected(1, -1);
}

void set_failure_listener(CLI::App& command, FailureListener listener) {
  as_command_parser(command).failure_listener = std::move(listener);
}

int run_command_line(const CliContext& context,
                     const std::function<void(CommandRegistry&)>& register_commands) {
  CommandParser app("shunt", "Moves data inside live, sharded databases", nullptr);
  app.set_version_flag("--version", "shunt " SHUNT_VERSION);
  add_parameter(app, "--version", "Print the version");
  app.require_subcommand(1);
  CommandRegistry registry(app, context);
  register_commands(registry);
  // This throws for an unknown flag. It is called before other errors are reported, because an
  // unknown flag causes the arguments after it to be parsed incorrectly.
  auto get_selected_command = [&]() -> CommandParser& {
    return find_selected_command(app, app.spec);
  };
  try {
    app.parse(build_parser_arguments(context.arguments));
  } catch (const CLI::CallForHelp&) {
    std::print("{}", format_help(get_selected_command().spec));
    return kExitSuccess;
  } catch (const CLI::CallForVersion& version_request) {
    return app.exit(version_request);
  } catch (const CLI::ParseError& error) {
    const CommandSpec& spec = get_selected_command().spec;
    throw PreconditionError("{}; see `{} --help`", describe_parse_error(error, spec), spec.path);
  } catch (const PreconditionError&) {
    get_selected_command();
    throw;
  }
  CommandParser& command = get_selected_command();
  try {
    return run_action(command);
  } catch (const std::exception& error) {
    if (command.failure_listener && !context.remote_worker_callback)
      command.failure_listener(error);
    throw;
  }
}

}  // namespace shunt::cli
