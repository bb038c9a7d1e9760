#include "cli/parser/command_spec.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "base/strings.h"
#include "base/suggestion.h"

namespace shunt::cli {
namespace {

constexpr size_t kHelpWidth = 100;
constexpr size_t kHelpIndent = 30;

std::string format_help_entry(const std::string& label, const std::string& description) {
  std::string text = "  " + label;
  size_t column = text.size() + 2 > kHelpIndent ? kHelpWidth : text.size();
  for (std::string_view word : split_string(description, ' ')) {
    if (column + 1 + word.size() > kHelpWidth) {
      text += '\n';
      column = 0;
    }
    const size_t padding_width = column < kHelpIndent ? kHelpIndent - column : 1;
    text.append(padding_width, ' ').append(word);
    column += padding_width + word.size();
  }
  return text + '\n';
}

std::string get_first_example(const CommandSpec& spec) {
  return spec.subcommands.empty() ? spec.examples.front()
                                  : get_first_example(*spec.subcommands.front());
}

std::string find_closest_command(const std::string& command_name,
                                 const std::vector<const CommandSpec*>& specs) {
  const auto names =
      specs | std::views::transform(&CommandSpec::get_name) | std::ranges::to<std::vector>();
  const auto it = std::ranges::find(names, std::ranges::contains(names, command_name)
                                               ? command_name
                                               : find_closest_name(command_name, names));
  return it == names.end() ? "" : specs[it - names.begin()]->path;
}

}  // namespace

std::vector<std::string> ParameterSpec::get_choices() const {
  if (!value_name.contains('|')) return {};
  const auto choice_names = split_string(value_name, '|');
  return {choice_names.begin(), choice_names.end()};
}

std::string ParameterSpec::format_label() const {
  if (!is_flag()) return names.front();
  return join_strings(names, ", ") + (value_name.empty() ? "" : " " + value_name) +
         (is_repeatable ? "..." : "");
}

std::string CommandSpec::format_usage() const {
  if (!subcommands.empty()) return path + " COMMAND";
  std::string text = path;
  for (const ParameterSpec& parameter : parameters) {
    if (parameter.is_required)
      text += " " + (parameter.is_flag() ? parameter.names.back() + " " + parameter.value_name
                                         : parameter.format_label());
    if (!parameter.is_required && !parameter.is_flag())
      text += " [" + parameter.format_label() + "]";
  }
  return text + " [FLAGS]";
}

std::vector<std::string> CommandSpec::get_flag_names() const {
  std::vector<std::string> flag_names;
  for (const ParameterSpec& parameter : parameters) {
    if (parameter.is_flag()) flag_names.append_range(parameter.names);
  }
  return flag_names;
}

std::vector<const CommandSpec*> CommandSpec::list_subtree() const {
  std::vector<const CommandSpec*> specs = {this};
  for (const CommandSpec* subcommand : subcommands) specs.append_range(subcommand->list_subtree());
  return specs;
}

std::string format_help(const CommandSpec& spec) {
  std::string command_entries;
  std::string argument_entries;
  std::string flag_entries;
  std::string example_entries;
  for (const CommandSpec* descendant : spec.list_subtree()) {
    if (descendant == &spec || !descendant->subcommands.empty()) continue;
    command_entries +=
        format_help_entry(descendant->path.substr(spec.path.size() + 1), descendant->description);
  }
  for (const ParameterSpec& parameter : spec.parameters) {
    (parameter.is_flag() ? flag_entries : argument_entries) +=
        format_help_entry(parameter.format_label(), parameter.description);
  }
  for (const std::string& example : spec.examples) example_entries += "  " + example + "\n";
  for (const CommandSpec* subcommand : spec.subcommands)
    example_entries += "  " + get_first_example(*subcommand) + "\n";

  auto format_section = [](const char* title, const std::string& entries) {
    return entries.empty() ? "" : std::format("\n{}:\n{}", title, entries);
  };
  return std::format("{}.\n\nUsage: {}\n", spec.description, spec.format_usage()) +
         format_section("Commands", command_entries) +
         format_section("Arguments", argument_entries) + format_section("Flags", flag_entries) +
         format_section("Examples", example_entries);
}

std::string describe_unexpected_argument(const std::string& argument, const CommandSpec& spec,
                                         const CommandSpec& root_spec) {
  const std::string help_hint = std::format("; see `{} --help`", spec.path);
  if (argument.starts_with('-')) {
    // The value after '=' is omitted from the message, because it may be a secret.
    const std::string flag_name = argument.substr(0, argument.find('='));
    const std::string flag_suggestion = format_suggestion(flag_name, spec.get_flag_names());
    return "unexpected argument " + flag_name +
           (flag_suggestion.empty() ? help_hint : flag_suggestion);
  }
  if (spec.subcommands.empty()) return "unexpected argument " + argument + help_hint;
  std::string suggested_command = find_closest_command(argument, spec.subcommands);
  if (suggested_command.empty())
    suggested_command = find_closest_command(argument, root_spec.list_subtree());
  return std::format(
      "unknown command `{} {}`{}", spec.path, argument,
      suggested_command.empty() ? help_hint : "; did you mean `" + suggested_command + "`?");
}

}  // namespace shunt::cli
