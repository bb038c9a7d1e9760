#include "reindex/job/reindex_context.h"

#include <filesystem>
#include <format>

#include "base/unix_time.h"

namespace shunt::reindex {
namespace {

// Returns the key that identifies the job across runs. It omits the verification, --catch-up and
// cutover options, so that they may change between runs.
std::string build_job_key(const Options& options, const Cluster& source,
                          const Cluster& destination) {
  std::string job_key = std::format("{} to {}", source.get_address(), destination.get_address());
  auto append_flag = [&](std::string_view flag, const std::string& value) {
    if (!value.empty()) job_key += std::format(" {} {}", flag, value);
  };
  append_flag("-i", options.index_patterns);
  append_flag("-d", options.data_patterns);
  append_flag("-t", options.template_patterns);
  append_flag("--pipelines", options.pipeline_patterns);
  for (const std::filesystem::path path : options.script_options.mutator_paths) {
    append_flag("--mutators", (path / "").lexically_normal().parent_path().filename());
  }
  append_flag("--indexFilter", options.script_options.index_filter);
  append_flag("--typeFilter", options.script_options.type_filter);
  for (const RenameRule& rule : options.rename_rules)
    append_flag("--rename", rule.pattern + "=" + rule.replacement);
  append_flag("--shards", options.shard_count == 0 ? "" : std::to_string(options.shard_count));
  append_flag("--since", options.since_timestamp);
  return job_key;
}

}  // namespace

DocumentQuery build_full_query(const Source& source) {
  DocumentQuery document_query{.index = source.name, .types = source.types};
  for (const BackingIndex& backing_index : source.backing_indices)
    document_query.max_result_window =
        std::min(document_query.max_result_window, backing_index.max_result_window);
  return document_query;
}

ReindexContext::ReindexContext(Options job_options)
    : options(std::move(job_options)),
      source_cluster("source", options.source_endpoint),
      destination_cluster("destination", options.destination_endpoint),
      is_same_cluster(source_cluster.is_same_cluster(destination_cluster)),
      job_key(build_job_key(options, source_cluster, destination_cluster)),
      start_time_ms_(get_unix_time_ms()) {
  if (!destination_cluster.get_version().is_at_least(2)) {
    throw PreconditionError(
        "{} runs {}, but a destination must be OpenSearch or Elasticsearch 2.0 or later",
        destination_cluster.get_name(), destination_cluster.get_version().to_string());
  }
}

std::shared_ptr<ScriptRunner> ReindexContext::get_scripts() {
  std::lock_guard lock(mutex_);
  if (!scripts_) scripts_ = std::make_shared<ScriptRunner>(options.script_options, start_time_ms_);
  return scripts_;
}

void ReindexContext::set_start_time(int64_t start_time_ms) {
  std::lock_guard lock(mutex_);
  if (std::exchange(start_time_ms_, start_time_ms) != start_time_ms) scripts_.reset();
}

int64_t ReindexContext::get_start_time() {
  std::lock_guard lock(mutex_);
  return start_time_ms_;
}

SourceInspector ReindexContext::make_inspector(ScriptRunner& scripts) {
  return {source_cluster,
          destination_cluster.get_version(),
          is_same_cluster,
          options,
          scripts,
          is_same_cluster ? provisioner.list_claimed_targets() : std::set<std::string>()};
}

}  // namespace shunt::reindex
