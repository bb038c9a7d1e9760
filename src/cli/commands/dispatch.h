#pragma once

#include "cli/parser/command.h"

namespace shunt::cli {

// Runs the command in `context.arguments` and returns its exit status.
int dispatch_command(const CliContext& context);

void add_clickhouse_commands(CommandRegistry& registry);
void add_reindex_commands(CommandRegistry& registry);
void add_dml_commands(CommandRegistry& registry);
void add_tidb_commands(CommandRegistry& registry);
void add_shards_commands(CommandRegistry& registry);
void add_jobs_commands(CommandRegistry& registry);
void add_worker_command(CommandRegistry& registry);
void add_ui_command(CommandRegistry& registry);
void add_generate_command(CommandRegistry& registry);

}  // namespace shunt::cli
