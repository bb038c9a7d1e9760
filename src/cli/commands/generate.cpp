#include <print>

#include "base/error.h"
#include "base/strings.h"
#include "cli/commands/dispatch.h"
#include "cli/parser/command.h"
#include "cli/parser/command_spec.h"

namespace shunt::cli {

void add_generate_command(CommandRegistry& registry) {
  using Generator = std::string (*)(const CommandSpec&);
  auto generator = std::make_shared<Generator>();
  CLI::App& command = registry.add_command(
      registry.get_root_command(), "generate", "Print the manual page or a shell completion script",
      "shunt generate bash", [generator, &registry] {
        std::print("{}", (*generator)(registry.get_root_spec()));
        return kExitSuccess;
      });
  add_option(command, "WHAT man|bash|zsh|fish",
             make_choice_setter(*generator, {{"man", generate_manual_page},
                                             {"bash", generate_bash_completions},
                                             {"zsh", generate_zsh_completions},
                                             {"fish", generate_fish_completions}}),
             "The output format: man, bash, zsh or fish", Requirement::kRequired);
}

}  // namespace shunt::cli
