#include <algorithm>
#include <format>

#include "base/strings.h"
#include "cli/parser/command_spec.h"

namespace shunt::cli {
namespace {

constexpr std::string_view kManualHeader = R"(.TH SHUNT 1 "" "shunt )" SHUNT_VERSION R"("
.nh
.ad l
.SH NAME
shunt \- {}
.SH SYNOPSIS
.nf
{}
.fi
.SH DESCRIPTION
A command that modifies data only prints its plan, unless \-\-execute is specified.
After a crash, rerunning the same command resumes the job.
.SH COMMANDS
)";

constexpr std::string_view kManualFooter = R"(.SH EXIT STATUS
.TP
0
The command completed and its result was verified.
.TP
1
The command failed, was interrupted or aborted, or a server was unreachable.
.TP
2
The arguments were invalid or a precondition failed. Nothing was changed.
.TP
3
The command completed, but some of the data was skipped.
.SH ENVIRONMENT
.TP
SHUNT_PASSWORD, SHUNT_JOURNAL_PASSWORD
The default passwords for a server URL and for a Redis journal URL, respectively.
.TP
SHUNT_JOURNAL
The default journal of every command.
.TP
REDIS_HOST, REDIS_PORT
The default journal of reindex and worker, if SHUNT_JOURNAL is not set.
.TP
XDG_STATE_HOME
Otherwise the default journal is shunt/journal.db in this directory, or in \(ti/.local/state.
.TP
NO_COLOR
Disables colored output.
.SH SEE ALSO
The manual, in share/doc/shunt under the prefix that shunt is installed in.
)";

// Escapes the single line `text`, so that roff treats all of it as literal text.
std::string escape_roff(std::string text) {
  for (auto [metacharacter, escape_sequence] :
       {std::pair("\\", "\\e"), {"-", "\\-"}, {"'", "\\(aq"}, {"`", "\\(ga"}, {"~", "\\(ti"}}) {
    text = replace_all(text, metacharacter, escape_sequence);
  }
  return "\\&" + text;
}

std::string format_manual_section(const CommandSpec& command) {
  std::string text =
      std::format(".SS {}\n{}.\n.PP\n{}\n", escape_roff(command.path),
                  escape_roff(command.description), escape_roff(command.format_usage()));
  for (const ParameterSpec& parameter : command.parameters) {
    if (std::ranges::contains(parameter.names, "--help")) continue;
    text += std::format(".TP\n\\fB{}\\fR\n{}\n", escape_roff(parameter.format_label()),
                        escape_roff(parameter.description));
  }
  for (const std::string& example : command.examples) {
    text += std::format(".PP\n$ {}\n", escape_roff(example));
  }
  return text;
}

}  // namespace

std::string generate_manual_page(const CommandSpec& root_spec) {
  auto leaf_commands = root_spec.list_subtree();
  std::erase_if(leaf_commands, [](const CommandSpec* spec) { return !spec->subcommands.empty(); });
  const std::string synopsis = join_strings(
      leaf_commands, "\n", [](auto* command) { return escape_roff(command->format_usage()); });
  return std::format(kManualHeader, root_spec.description, synopsis) +
         join_strings(leaf_commands, "",
                      [](auto* command) { return format_manual_section(*command); }) +
         std::string(kManualFooter);
}

}  // namespace shunt::cli
