#include <format>

#include "base/strings.h"
#include "base/subprocess.h"
#include "cli/parser/command_spec.h"

namespace shunt::cli {
namespace {

constexpr std::string_view kBashScriptTemplate = R"(_shunt() {{
  local current_word=${{COMP_WORDS[COMP_CWORD]}} command_path=shunt word words flags
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "$command_path $word" in {}) command_path="$command_path $word" ;; esac
  done
  case $command_path in
{}  esac
  case "$command_path ${{COMP_WORDS[COMP_CWORD-1]}}" in
{}  esac
  [[ $current_word == -* ]] && words=$flags
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current_word")
}}
complete -o default -F _shunt shunt
)";

constexpr std::string_view kZshGroupTemplate = R"({}() {{
  local -a names=({})
  (( CURRENT == 2 )) && {{ _describe command names; return }}
  shift words
  (( CURRENT-- ))
  case $words[1] in
{}  esac
}}
)";

constexpr std::string_view kFishPreamble = R"(function __shunt_match_command -a pattern
    set -l words (commandline -opc)
    string match -qr -- $pattern "shunt $words[2..]"
end
)";

std::string get_zsh_function_name(const CommandSpec& spec) {
  return "_" + replace_all(spec.path, " ", "_");
}

std::string escape_zsh(std::string text) {
  for (std::string metacharacter : {"\\", "[", "]", ":"})
    text = replace_all(text, metacharacter, "\\" + metacharacter);
  return text;
}

std::string generate_zsh_function(const CommandSpec& command) {
  std::string script = get_zsh_function_name(command) + "() {\n  _arguments";
  for (const ParameterSpec& parameter : command.parameters) {
    const std::string completion_action =
        !parameter.get_choices().empty() ? "(" + join_strings(parameter.get_choices(), " ") + ")"
        : !parameter.is_flag() || parameter.value_name == "PATH" ? "_files"
                                                                 : " ";
    const std::string value_spec =
        ":" + escape_zsh(parameter.is_flag() ? parameter.value_name : parameter.format_label()) +
        ":" + completion_action;
    for (const std::string& name : parameter.names) {
      const std::string flag_spec = std::format("{}{}[{}]{}", parameter.is_repeatable ? "*" : "",
                                                name, escape_zsh(parameter.description),
                                                parameter.value_name.empty() ? "" : value_spec);
      script += " \\\n    " + quote_shell_argument(parameter.is_flag() ? flag_spec : value_spec);
    }
  }
  return script + "\n}\n";
}

std::string quote_fish(const std::string& text) {
  return "'" + replace_all(replace_all(text, "\\", "\\\\"), "'", "\\'") + "'";
}

}  // namespace

std::string generate_bash_completions(const CommandSpec& root_spec) {
  std::vector<std::string> command_paths;
  std::string command_cases;
  std::string flag_cases;
  for (const CommandSpec* spec : root_spec.list_subtree()) {
    command_paths.push_back(quote_shell_argument(spec->path));
    std::string candidates = join_strings(spec->subcommands, " ", &CommandSpec::get_name);
    for (const ParameterSpec& parameter : spec->parameters) {
      if (parameter.get_choices().empty()) continue;
      if (!parameter.is_flag()) {
        candidates = join_strings(parameter.get_choices(), " ");
        continue;
      }
      flag_cases += std::format(
          "    {}) words={} ;;\n",
          join_strings(parameter.names, "|",
                       [&](auto& name) { return quote_shell_argument(spec->path + " " + name); }),
          quote_shell_argument(join_strings(parameter.get_choices(), " ")));
    }
    command_cases += std::format("    {}) words={} flags={} ;;\n", command_paths.back(),
                                 quote_shell_argument(candidates),
                                 quote_shell_argument(join_strings(spec->get_flag_names(), " ")));
  }
  return std::format(kBashScriptTemplate, join_strings(command_paths, "|"), command_cases,
                     flag_cases);
}

std::string generate_zsh_completions(const CommandSpec& root_spec) {
  std::string script = "#compdef shunt\n";
  for (const CommandSpec* spec : root_spec.list_subtree()) {
    auto format_subcommand_entry = [](const CommandSpec* subcommand) {
      return quote_shell_argument(subcommand->get_name() + ":" + subcommand->description);
    };
    auto format_case_branch = [](const CommandSpec* subcommand) {
      return std::format("    {}) {} ;;\n", subcommand->get_name(),
                         get_zsh_function_name(*subcommand));
    };
    script += spec->subcommands.empty()
                  ? generate_zsh_function(*spec)
                  : std::format(kZshGroupTemplate, get_zsh_function_name(*spec),
                                join_strings(spec->subcommands, " ", format_subcommand_entry),
                                join_strings(spec->subcommands, "", format_case_branch));
  }
  return script + "_shunt \"$@\"\n";
}

std::string generate_fish_completions(const CommandSpec& root_spec) {
  std::string script(kFishPreamble);
  for (const CommandSpec* spec : root_spec.list_subtree()) {
    const std::string line_prefix =
        std::format("complete -c shunt -n \"__shunt_match_command '^{}{}'\"", spec->path,
                    spec->subcommands.empty() ? "( |\\Z)" : " ?\\Z");
    for (const CommandSpec* subcommand : spec->subcommands) {
      script += std::format("{} -f -a {} -d {}\n", line_prefix, subcommand->get_name(),
                            quote_fish(subcommand->description));
    }
    for (const ParameterSpec& parameter : spec->parameters) {
      const std::string choices = quote_fish(join_strings(parameter.get_choices(), " "));
      if (!parameter.is_flag()) {
        if (!parameter.get_choices().empty())
          script += std::format("{} -f -a {}\n", line_prefix, choices);
        continue;
      }
      script += line_prefix;
      for (const std::string& name : parameter.names) {
        script += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
      }
      if (!parameter.value_name.empty())
        script += parameter.value_name == "PATH" ? " -r" : " -x -a " + choices;
      script += " -d " + quote_fish(parameter.description) + "\n";
    }
  }
  return script;
}

}  // namespace shunt::cli
