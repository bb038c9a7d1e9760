#include "reindex/metadata/source_inspector.h"

#include <ranges>
#include <regex>

#include "base/strings.h"
#include "base/suggestion.h"
#include "reindex/metadata/index_patterns.h"

namespace shunt::reindex {
namespace {

void merge_index(ResourceSpec& merged_index, const json& index_body) {
  merge_mappings(merged_index.body["mappings"], index_body["mappings"]);
  for (const auto& [name, value] : index_body["settings"].items()) {
    const json& merged_value = *merged_index.body["settings"].emplace(name, value).first;
    if (merged_value != value && name.starts_with("index.analysis.")) {
      throw PreconditionError(
          "the indices to be merged have different values for setting {}; resolve the conflict in "
          "an index mutator",
          name);
    }
  }
  for (const auto& [name, alias] : index_body["aliases"].items()) {
    json& merged_value = *merged_index.body["aliases"].emplace(name, alias).first;
    if (get_or_null(alias, "/is_write_index") == true) merged_value["is_write_index"] = true;
  }
}

// Returns a "did you mean" hint for the first of `patterns` that matches no index or alias. If that
// pattern ends in '*', the suggested name also ends in '*'.
std::string suggest_index_name(const Cluster& source_cluster, const std::string& patterns) {
  const json aliases_by_index =
      source_cluster.request_json("GET", "/_aliases", nullptr, {401, 403, 404});
  std::vector<std::string> names;
  for (const auto& [index, body] : aliases_by_index.items()) {
    names.push_back(index);
    for (const auto& alias : get_or_null(body, "/aliases").items()) names.push_back(alias.key());
  }
  for (std::string_view pattern : split_string(patterns, ',')) {
    auto matches_pattern = [&](const std::string& name) { return matches_patterns(pattern, name); };
    if (pattern.starts_with('-') || std::ranges::any_of(names, matches_pattern)) continue;
    if (!pattern.ends_with('*')) return format_suggestion(pattern, names);
    for (std::string& name : names) name = name.substr(0, pattern.size() - 1) + "*";
    return format_suggestion(pattern, names);
  }
  return "";
}

}  // namespace

BackingIndex parse_backing_index(const std::string& index, const json& body) {
  const json settings = flatten_settings(body.at("settings"));
  return {index, std::stoi(settings.value("index.number_of_shards", "1")),
          std::stoull(settings.value("index.max_result_window", "10000")),
          settings.value("index.mode", "standard") == "standard" &&
              settings.value("index.disable_sequence_numbers", "false") == "false"};
}

SourceInspector::SourceInspector(const Cluster& source_cluster, const Version& destination_version,
                                 bool is_same_cluster, const Options& options,
                                 ScriptRunner& scripts, std::set<std::string> target_names)
    : source_cluster_(source_cluster),
      destination_version_(destination_version),
      is_same_cluster_(is_same_cluster),
      options_(options),
      scripts_(scripts),
      target_names_(std::move(target_names)),
      converter_(source_cluster.get_version(), destination_version) {}

std::map<std::string, SourceInspector::IndexMetadata> SourceInspector::fetch_index_metadata(
    const std::string& patterns) const {
  std::map<std::string, IndexMetadata> metadata_by_name;
  if (patterns.empty()) return metadata_by_name;
  json indices;
  try {
    // Versions before 1.4 have no get index API, so the cluster state is read instead.
    indices =
        source_cluster_.get_version().is_at_least(1, 4)
            ? source_cluster_.request_json("GET", build_path(patterns))
            : source_cluster_.request_json("GET", "/_cluster/state/metadata" + build_path(patterns))
                  .at("/metadata/indices"_json_pointer);
  } catch (const NonRetryableError& error) {
    throw PreconditionError("{}{}", error.what(), suggest_index_name(source_cluster_, patterns));
  }
  for (const auto& [index, body] : indices.items()) {
    const std::string name = body.value("data_stream", index);
    if (target_names_.contains(name) ||
        (name.starts_with('.') && !matches_patterns(patterns, name)))
      continue;
    IndexMetadata& metadata = metadata_by_name[name];
    metadata.is_data_stream = name != index;
    metadata.backing_indices.push_back(parse_backing_index(index, body));
    metadata.body = body;
    metadata.body["name"] = name;
    if (get_or_null(body, "/aliases").is_array()) {
      metadata.body["aliases"] =
          source_cluster_.request_json("GET", build_path(index) + "/_aliases")
              .at(index)
              .at("aliases");
    }
  }
  if (!metadata_by_name.empty()) return metadata_by_name;
  throw PreconditionError("{} has no open index that matches {}{}", source_cluster_.get_name(),
                          patterns, suggest_index_name(source_cluster_, patterns));
}

std::optional<json> SourceInspector::mutate_and_rename_index(const json& body) {
  std::optional<json> mutated_body = scripts_.mutate_index(body);
  if (!mutated_body) return mutated_body;
  std::string name = mutated_body->at("name");
  for (const auto& [pattern, replacement] : options_.rename_rules) {
    std::smatch match;
    if (!std::regex_match(name, match, std::regex(pattern))) continue;
    name = match.format(replacement);
    break;
  }
  if (!is_valid_index_name(name)) {
    throw PreconditionError(
        "index {} would be renamed to '{}', which is not a valid index name; check --rename and "
        "the index mutators",
        to_plain_string(body["name"]), name);
  }
  (*mutated_body)["name"] = name;
  return mutated_body;
}

void SourceInspector::check_copyable(const std::string& name, const json& mapping) const {
  const json& source_mapping = get_or_null(mapping, "/_source");
  if (get_or_null(source_mapping, "/enabled") == false ||
      get_or_null(source_mapping, "/mode") == "disabled") {
    throw PreconditionError(
        "index {} has _source disabled, so its documents cannot be read; exclude it from -d", name);
  }
  if ((!get_or_null(source_mapping, "/excludes").empty() ||
       !get_or_null(source_mapping, "/includes").empty()) &&
      !options_.allow_partial_source) {
    throw PreconditionError(
        "index {} excludes fields from _source ({}), so the copy would lose them; pass "
        "--allow-partial-source to copy it without them",
        name, source_mapping.dump());
  }
  if (mapping.contains("_parent") && destination_version_.is_at_least(6) &&
      !scripts_.has_data_mutators()) {
    throw PreconditionError(
        "index {} has _parent, which {} does not support; write a data mutator that stores "
        "doc._parent in a join field",
        name, destination_version_.to_string());
  }
}

std::optional<Source> SourceInspector::build_source(const std::string& name,
                                                    const IndexMetadata& metadata) {
  if (!scripts_.accepts_index(metadata.body)) return std::nullopt;
  Source source{.name = name,
                .is_data_stream = metadata.is_data_stream,
                .backing_indices = metadata.backing_indices};
  json mappings_by_type =
      get_mappings_by_type(get_or_null(metadata.body, "/mappings"), source_cluster_.get_version());
  mappings_by_type.erase("_default_");
  for (const auto& [type, mapping] : mappings_by_type.items()) {
    mapping["name"] = type;
    if (!scripts_.accepts_type(mapping)) continue;
    check_copyable(name, mapping);
    source.types.push_back(type);
    for (const std::string& field : {options_.split_field, options_.timestamp_field}) {
      if (const auto type_name = find_field_type(mapping, field)) {
        source.field_types[field] = *type_name;
      }
    }
  }
  if (source.types.empty() && !mappings_by_type.empty()) return std::nullopt;
  if (source.types.size() == mappings_by_type.size()) source.types.clear();
  source.target_name = mutate_and_rename_index(metadata.body).value_or(metadata.body).at("name");
  for (const std::string& alias : options_.aliases_to_switch) {
    const json& aliases = get_or_null(metadata.body, "/aliases");
    if (aliases.contains(alias)) source.aliases[alias] = aliases[alias];
  }
  return source;
}

std::vector<Source> SourceInspector::list_sources() {
  std::map<std::string, Source> sources_by_name;
  std::vector<std::string> names;
  for (const auto& [name, metadata] : fetch_index_metadata(options_.data_patterns)) {
    if (auto source = build_source(name, metadata))
      sources_by_name[names.emplace_back(name)] = *source;
  }
  if (names.empty() && !options_.data_patterns.empty()) {
    throw PreconditionError(
        "the filters exclude all indices that match {}; check --indexFilter and --typeFilter",
        options_.data_patterns);
  }
  scripts_.sort_indices(names);
  std::vector<Source> sources;
  for (const std::string& name : names) sources.push_back(std::move(sources_by_name[name]));
  return sources;
}

void SourceInspector::add_indices(std::vector<ResourceSpec>& resources) {
  std::map<std::string, size_t> position_by_target;
  for (const auto& [name, metadata] : fetch_index_metadata(options_.index_patterns)) {
    const std::optional<json> body = mutate_and_rename_index(metadata.body);
    if (!body) {
      dropped_labels_.push_back("index " + name);
      continue;
    }
    const std::string target_name = body->at("name");
    try {
      json converted_body =
          converter_.convert_index(*body, MetadataConverter::ResourceType::kIndex);
      if (options_.shard_count != 0)
        converted_body["settings"]["index.number_of_shards"] = options_.shard_count;
      // Within one cluster, an alias on both the source and its copy would return each document
      // twice.
      if (is_same_cluster_) {
        for (const auto& source_alias : metadata.body.at("aliases").items())
          converted_body["aliases"].erase(source_alias.key());
      }
      for (const std::string& alias : options_.aliases_to_switch)
        converted_body["aliases"].erase(alias);
      auto [it, is_inserted] = position_by_target.emplace(target_name, resources.size());
      if (is_inserted) {
        resources.push_back(
            metadata.is_data_stream
                ? ResourceSpec{ResourceSpec::Kind::kDataStream, target_name}
                : ResourceSpec{ResourceSpec::Kind::kIndex, target_name, converted_body});
      } else if (resources[it->second].kind == ResourceSpec::Kind::kIndex) {
        merge_index(resources[it->second], converted_body);
      }
    } catch (const PreconditionError& error) {
      throw PreconditionError("index {}: {}", name, error.what());
    }
  }
}

std::vector<ResourceSpec> SourceInspector::list_resources(const std::vector<Source>& sources) {
  using Kind = ResourceSpec::Kind;
  std::vector<ResourceSpec> resources;
  add_indices(resources);
  auto resource_names =
      resources | std::views::transform(&ResourceSpec::name) | std::ranges::to<std::set>();
  for (const Source& source : sources) {
    // With data mutators, the targets are unknown until the documents are processed.
    if (scripts_.has_data_mutators() || !resource_names.insert(source.target_name).second) continue;
    resources.push_back(
        {source.is_data_stream ? Kind::kDataStream : Kind::kDefaultIndex, source.target_name});
  }
  add_templates(resources);
  add_pipelines(resources);
  for (const ResourceSpec& resource : resources) {
    if ((resource.kind == Kind::kDataStream && !destination_version_.is_at_least(7, 9)) ||
        (resource.kind == Kind::kPipeline && !destination_version_.is_at_least(5))) {
      throw PreconditionError("cannot create {}: {} does not support this resource type",
                              resource.get_label(), destination_version_.to_string());
    }
  }
  std::ranges::stable_sort(resources, {}, &ResourceSpec::kind);
  return resources;
}

std::vector<std::string> SourceInspector::get_warnings() const {
  std::vector<std::string> warnings;
  if (!converter_.get_omitted_settings().empty()) {
    warnings.push_back("These settings are not copied: " +
                       join_strings(converter_.get_omitted_settings(), ", "));
  }
  if (!dropped_labels_.empty())
    warnings.push_back("Mutators drop: " + join_strings(dropped_labels_, ", "));
  return warnings;
}

}  // namespace shunt::reindex
