#include "cli/commands/dispatch.h"
#include "cli/flags/reindex_flags.h"
#include "reindex/job/reindex_job.h"

namespace shunt::cli {

void add_reindex_commands(CommandRegistry& registry) {
  auto flags = std::make_shared<ReindexFlags>();
  const CliContext& context = registry.get_context();
  flags->register_options(registry.add_command(
      registry.get_root_command(), "reindex", "Copy Elasticsearch and OpenSearch indices",
      "shunt reindex --source old:9200 --dest new:9200 -i 'logs-*' -d 'logs-*' --execute",
      [flags, &context] {
        const auto job = reindex::make_reindex_job(flags->build_options(context));
        return flags->job_flags.run_job(context, *job);
      }));
}

}  // namespace shunt::cli
