#include <algorithm>
#include <format>
#include <ranges>

#include "reindex/job/partitioning.h"
#include "reindex/job/pass_scheduler.h"

namespace shunt::reindex {
namespace {

constexpr uint64_t kMaxUnitBytes = 64 * kMiB;
// For a source below this size, changing the index settings takes more time than it saves.
constexpr uint64_t kBulkLoadThresholdBytes = 8 * kMiB;
constexpr size_t kMaxNamesPerBatch = 32;

std::vector<Source> find_sources_by_name(const ReindexCheckpoint& checkpoint,
                                         const std::set<std::string>& names) {
  std::vector<Source> matching_sources;
  std::ranges::copy_if(checkpoint.sources, std::back_inserter(matching_sources),
                       [&](const Source& source) { return names.contains(source.name); });
  return matching_sources;
}

// Returns the sources that are known to share a target with `source`, including `source` itself.
std::vector<Source> find_sources_sharing_target(const ReindexCheckpoint& checkpoint,
                                                const Source& source) {
  std::set<std::string> names;
  for (const Source& other_source : checkpoint.sources) {
    if (other_source.target_name == source.target_name) names.insert(other_source.name);
  }
  for (const auto& [target, target_counts] : checkpoint.expected_counts.counts_by_target) {
    if (target_counts.source_names.contains(source.name))
      names.insert(target_counts.source_names.begin(), target_counts.source_names.end());
  }
  return find_sources_by_name(checkpoint, names);
}

std::vector<job::WorkUnit> build_units(UnitSpec unit_spec,
                                       const std::vector<Partition>& partitions) {
  constexpr std::array kPassLabels = {"copy", "catch up", "compare", "sweep"};
  std::vector<job::WorkUnit> units;
  for (const auto& [label, document_query] : partitions) {
    unit_spec.document_query = document_query;
    units.push_back(
        {std::format("{} {}", kPassLabels.at(static_cast<size_t>(unit_spec.pass_kind)), label),
         json(unit_spec).dump(), document_query.estimated_count});
  }
  return units;
}

std::vector<job::WorkUnit> plan_source_units(ReindexContext& context,
                                             const ReindexCheckpoint& checkpoint,
                                             const std::string& name) {
  const Options& options = context.options;
  UnitSpec unit_spec = checkpoint.unit_template;
  const Source& source = unit_spec.source = find_sources_by_name(checkpoint, {name}).at(0);
  if (unit_spec.may_replace || unit_spec.detects_duplicates)
    unit_spec.origin_sources = find_sources_sharing_target(checkpoint, source);

  DocumentQuery document_query = build_full_query(source);
  if (unit_spec.pass_kind == PassKind::kCatchUp && checkpoint.previous_watermarks.contains(name) &&
      !options.timestamp_field.empty()) {
    document_query = build_catch_up_query(context, source, checkpoint.previous_watermarks.at(name));
  }
  if (checkpoint.bytes_per_document.contains(name)) {
    document_query.bytes_per_document =
        std::max<uint64_t>(checkpoint.bytes_per_document.at(name), 100);
  }
  const uint64_t partition_size = std::clamp<uint64_t>(
      kMaxUnitBytes / document_query.bytes_per_document, 1, options.max_documents_per_unit);
  const auto partitions = partition_query(context.source_cluster, source, document_query,
                                          options.split_field, partition_size);
  unit_spec.uses_bulk_load_settings =
      unit_spec.pass_kind == PassKind::kCopy && !partitions.empty() &&
      (partitions.size() > 1 || find_sources_sharing_target(checkpoint, source).size() > 1 ||
       partitions[0].document_query.estimated_count * document_query.bytes_per_document >
           kBulkLoadThresholdBytes);
  return build_units(unit_spec, partitions);
}

std::vector<job::WorkUnit> plan_target_units(ReindexContext& context,
                                             const ReindexCheckpoint& checkpoint,
                                             const std::string& name) {
  UnitSpec unit_spec = checkpoint.unit_template;
  unit_spec.origin_sources = find_sources_by_name(
      checkpoint, checkpoint.expected_counts.counts_by_target.at(name).source_names);
  Source target{.name = name};
  const json indices =
      context.destination_cluster.request_json("GET", build_path(name) + "/_settings");
  for (const auto& [index, body] : indices.items())
    target.backing_indices.push_back(parse_backing_index(index, body));
  DocumentQuery document_query = build_full_query(target);
  document_query.includes_source = false;
  return build_units(unit_spec, partition_query(context.destination_cluster, target, document_query,
                                                "", context.options.max_documents_per_unit));
}

}  // namespace

std::vector<job::WorkUnit> plan_next_units(ReindexContext& context, ReindexCheckpoint& checkpoint) {
  std::vector<std::string>& names = checkpoint.unplanned_names;
  std::vector<std::vector<job::WorkUnit>> units_by_name(std::min(names.size(), kMaxNamesPerBatch));
  auto plan_units = checkpoint.unit_template.pass_kind == PassKind::kDeleteMissing
                        ? plan_target_units
                        : plan_source_units;
  run_in_parallel(units_by_name.size(), kRequestParallelism, [&](size_t i) {
    units_by_name[i] = plan_units(context, checkpoint, names[names.size() - 1 - i]);
  });
  names.resize(names.size() - units_by_name.size());
  std::vector<job::WorkUnit> units;
  for (auto& unit_group : units_by_name) units.append_range(unit_group | std::views::as_rvalue);
  return units;
}

}  // namespace shunt::reindex
