#include "reindex/job/preview.h"

#include <format>
#include <ranges>

#include "base/strings.h"
#include "base/terminal.h"
#include "reindex/job/cutover.h"
#include "reindex/job/partitioning.h"
#include "reindex/job/rejects.h"
#include "reindex/job/transform.h"
#include "reindex/job/watermark.h"

namespace shunt::reindex {
namespace {

constexpr size_t kMaxPreviewedSources = 10;
constexpr size_t kMaxExampleCount = 3;

void check_fields(const ReindexContext& context, const std::vector<Source>& sources) {
  const Options& options = context.options;
  for (const Source& source : sources) {
    for (const std::string& field : {options.split_field, options.timestamp_field}) {
      // An empty index may not have a mapping for `field` yet.
      if (!field.empty() &&
          (source.field_types.contains(field) ||
           count_documents(context.source_cluster, build_full_query(source)) > 0)) {
        check_range_field(source, field);
      }
    }
    if (options.since_timestamp.empty()) continue;
    try {
      count_documents(context.source_cluster,
                      build_catch_up_query(context, source, options.parse_since_timestamp()));
    } catch (const NonRetryableError& error) {
      throw PreconditionError(
          "invalid --since value '{}': expected a number or a timestamp such as "
          "2026-01-31T12:00:00Z: {}",
          options.since_timestamp, error.what());
    }
  }
}

// Runs the mutators on a few documents of each source, and appends them to `preflight.examples`.
// Returns the targets of those documents that are not in `preflight.resources`.
std::vector<ResourceSpec> preview_mutators(ReindexContext& context, PreflightResult& preflight) {
  std::map<std::string, ResourceSpec> targets;
  const size_t source_count = std::min(preflight.sources.size(), kMaxPreviewedSources);
  for (const Source& source : std::span(preflight.sources).first(source_count)) {
    Page page =
        context.source_reader.read_first_documents(build_full_query(source), kMaxExampleCount);
    const std::vector<Document> original_documents = page.documents;
    transform_page(context, source, page);
    for (size_t i = 0; i < original_documents.size(); ++i) {
      const Document& mutated_document = page.documents[i];
      if (mutated_document.target_key.id != mutated_document.source_key.id &&
          !mutated_document.is_dropped && context.options.delete_missing) {
        throw PreconditionError(
            "--delete-missing matches documents by id, but a mutator changes the id of document {} "
            "of index {}; remove the flag or the mutator",
            mutated_document.source_key.id, mutated_document.source_key.index);
      }
      preflight.examples.push_back({mutated_document,
                                    std::string(original_documents[i].source_json),
                                    std::string(mutated_document.source_json)});
      if (!mutated_document.is_dropped)
        targets[mutated_document.target_key.index] =
            build_target_resource(source, mutated_document.target_key.index);
    }
  }
  for (const ResourceSpec& known_resource : preflight.resources) {
    if (known_resource.stores_documents()) targets.erase(known_resource.name);
  }
  return targets | std::views::values | std::views::as_rvalue | std::ranges::to<std::vector>();
}

void describe_sources(ReindexContext& context, const PreflightResult& preflight, std::string& text,
                      json& report) {
  const std::vector<Source>& sources = preflight.sources;
  IndexStats stats = read_index_stats(context.source_cluster, sources);
  std::vector<uint64_t> document_counts(sources.size());
  run_in_parallel(sources.size(), kRequestParallelism, [&](size_t i) {
    document_counts[i] = count_documents(context.source_cluster, build_full_query(sources[i]));
  });
  const bool has_data_mutators = context.get_scripts()->has_data_mutators();
  std::vector<std::vector<std::string>> rows = {{"from", "documents", "size", "to"}};
  report["sources"] = json::array();
  for (size_t i = 0; i < sources.size(); ++i) {
    const Source& source = sources[i];
    rows.push_back(
        {source.name, format_count(document_counts[i]),
         format_bytes(stats.store_bytes[source.name]),
         source.target_name + (has_data_mutators ? ", or the index that the mutators set" : "")});
    report["sources"].push_back({{"index", source.name},
                                 {"documents", document_counts[i]},
                                 {"bytes", stats.store_bytes[source.name]},
                                 {"target", source.target_name}});
  }
  if (!sources.empty()) text += "\n" + format_table(rows, "lrrl");
}

void describe_examples(const PreflightResult& preflight, std::string& text, json& report) {
  report["examples"] = json::array();
  auto format_hit = [](const DocumentKey& key, const std::string& source_json) {
    return json{{"_index", key.index}, {"_id", key.id}, {"_source", source_json}};
  };
  for (const auto& [document, original_json, result_json] : preflight.examples) {
    if (report["examples"].size() == kMaxExampleCount) break;
    const auto& [source_key, target_key] = std::tie(document.source_key, document.target_key);
    text += std::format(
        "\nbefore  {}/{}  {:.400}\nafter   {}\n", source_key.index, source_key.id, original_json,
        document.is_dropped
            ? "dropped"
            : std::format("{}/{}  {:.400}", target_key.index, target_key.id, result_json));
    report["examples"].push_back(
        {{"before", format_hit(source_key, original_json)},
         {"after", document.is_dropped ? json() : format_hit(target_key, result_json)}});
  }
}

std::string describe_final_steps(const ReindexContext& context, const PreflightResult& preflight) {
  const Options& options = context.options;
  std::string text;
  if (preflight.sources.empty()) return text;
  if (!options.timestamp_field.empty()) {
    text += std::format(
        "Changes {} are caught up by {}.\n",
        options.since_timestamp.empty() ? "during the copy" : "since " + options.since_timestamp,
        options.timestamp_field);
  }
  if (options.delete_missing) text += "Documents that no source has are deleted.\n";
  text += std::format("The job ends by comparing counts and {}.\n",
                      options.verify_all_documents ? "every document" : "a sample of documents");
  for (const std::string& alias : options.aliases_to_switch) {
    const auto indices_losing_alias =
        list_indices_losing_alias(context, alias, preflight.sources, {});
    text += std::format("Alias {} is then switched to the copies{}.\n", alias,
                        indices_losing_alias.empty()
                            ? ""
                            : ", and removed from " + join_strings(indices_losing_alias, ", "));
  }
  return "\n" + text;
}

}  // namespace

PreflightResult run_preflight(ReindexContext& context, bool include_examples) {
  const auto scripts = context.get_scripts();
  SourceInspector inspector = context.make_inspector(*scripts);
  PreflightResult preflight{.sources = inspector.list_sources()};
  preflight.resources = inspector.list_resources(preflight.sources);
  preflight.warnings = inspector.get_warnings();
  check_fields(context, preflight.sources);
  check_aliases(context, preflight.sources);
  check_rejects_file(context);
  std::vector<ResourceSpec> resources = preflight.resources;
  if (include_examples || scripts->has_data_mutators()) {
    resources.append_range(preview_mutators(context, preflight));
  }
  preflight.resources_to_create = context.provisioner.validate_resources(resources);
  return preflight;
}

job::JobReport describe_plan(ReindexContext& context) {
  const PreflightResult preflight = run_preflight(context, true);
  std::string text = std::format(
      "From {} ({}) to {}.\n", context.source_cluster.get_address(),
      context.source_cluster.get_version().to_string(),
      context.is_same_cluster ? "the same cluster"
                              : std::format("{} ({})", context.destination_cluster.get_address(),
                                            context.destination_cluster.get_version().to_string()));
  json report = {{"make", json::array()}, {"remarks", preflight.warnings}};
  if (context.state_index.exists()) {
    text += "An unfinished job for this command exists and would be resumed.\n";
  }
  if (!preflight.resources_to_create.empty()) text += "\nTo be created:\n";
  for (const ResourceSpec& resource : preflight.resources_to_create) {
    const bool is_default_index = resource.kind == ResourceSpec::Kind::kDefaultIndex;
    text += std::format(
        "  {}{}\n", resource.get_label(),
        is_default_index ? ", with the settings and mappings of the destination's templates" : "");
    report["make"].push_back({{"what", resource.get_label()}, {"body", resource.body}});
  }
  describe_sources(context, preflight, text, report);
  describe_examples(preflight, text, report);
  text += describe_final_steps(context, preflight);
  for (const std::string& warning : preflight.warnings) text += warning + ".\n";
  return {text, to_display_json(report)};
}

}  // namespace shunt::reindex
