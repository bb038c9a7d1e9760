#include "cli/commands/dispatch.h"

namespace shunt::cli {

int dispatch_command(const CliContext& context) {
  return run_command_line(context, [](CommandRegistry& registry) {
    add_clickhouse_commands(registry);
    add_reindex_commands(registry);
    add_dml_commands(registry);
    add_tidb_commands(registry);
    add_shards_commands(registry);
    add_jobs_commands(registry);
    add_worker_command(registry);
    add_ui_command(registry);
    add_generate_command(registry);
  });
}

}  // namespace shunt::cli
