#pragma once

#include <string>
#include <vector>

// Describes the commands as plain data, from which the help text, the suggestions, the manual page
// and the shell completions are generated.
namespace shunt::cli {

// Describes a flag or a positional argument.
struct ParameterSpec {
  // The names of a flag, such as "-f" and "--file", or of a positional argument, such as "URL".
  std::vector<std::string> names;
  // A placeholder such as "PATH", or choices such as "newest|oldest". Empty for a boolean flag.
  std::string value_name;
  std::string description;
  bool is_required = false;
  bool is_repeatable = false;

  bool is_flag() const { return names.front().starts_with('-'); }
  std::vector<std::string> get_choices() const;
  // Returns the label for the help text, such as "-f, --file PATH".
  std::string format_label() const;
};

// Describes a command or a group of commands.
struct CommandSpec {
  std::string path;  // The full command name, such as "shunt jobs list".
  std::string description;
  std::vector<std::string> examples;
  std::vector<ParameterSpec> parameters;
  std::vector<const CommandSpec*> subcommands;

  std::string get_name() const { return path.substr(path.rfind(' ') + 1); }
  std::string format_usage() const;
  // Returns the short and long names of all flags in `parameters`.
  std::vector<std::string> get_flag_names() const;
  // Returns this command and all of its descendants in pre-order.
  std::vector<const CommandSpec*> list_subtree() const;
};

std::string format_help(const CommandSpec& spec);
// Returns the error message for an `argument` that the command `spec` does not accept, with a
// suggestion if a flag or command has a similar name.
std::string describe_unexpected_argument(const std::string& argument, const CommandSpec& spec,
                                         const CommandSpec& root_spec);

std::string generate_manual_page(const CommandSpec& root_spec);
std::string generate_bash_completions(const CommandSpec& root_spec);
std::string generate_zsh_completions(const CommandSpec& root_spec);
std::string generate_fish_completions(const CommandSpec& root_spec);

}  // namespace shunt::cli
