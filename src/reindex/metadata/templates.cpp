#include <array>
#include <format>

#include "base/strings.h"
#include "reindex/metadata/index_patterns.h"
#include "reindex/metadata/source_inspector.h"

// The SourceInspector methods and helpers for templates and ingest pipelines.
namespace shunt::reindex {
namespace {

using Kind = ResourceSpec::Kind;

struct ResourceApi {
  const char* label;
  const char* path;
};

ResourceApi get_resource_api(Kind kind) {
  constexpr std::array<ResourceApi, 7> kResourceApis = {
      {{"pipeline", "/_ingest/pipeline"},
       {"index", ""},
       {"component template", "/_component_template"},
       {"index template", "/_index_template"},
       {"legacy template", "/_template"},
       {"data stream", "/_data_stream"},
       {"index", ""}}};
  return kResourceApis.at(static_cast<size_t>(kind));
}

// Returns true if `patterns` selects the resource `name`. A server-managed resource (_meta.managed)
// is selected only by its exact name; callers also copy it if another resource references it.
bool is_selected(const std::string& patterns, const std::string& name, const json& body) {
  if (!matches_patterns(patterns, name)) return false;
  return get_or_null(body, "/_meta/managed") != true ||
         std::ranges::contains(split_string(patterns, ','), name);
}

void collect_pipeline_names(const json& value, std::vector<std::string>& names) {
  if (!value.is_structured()) return;
  for (const auto& [key, child] : value.items()) {
    if (key == "index.default_pipeline" || key == "index.final_pipeline") {
      names.push_back(to_plain_string(child));
    }
    if (key == "pipeline") names.push_back(to_plain_string(get_or_null(child, "/name")));
    collect_pipeline_names(child, names);
  }
}

}  // namespace

std::string ResourceSpec::get_label() const {
  return std::format("{} {}", get_resource_api(kind).label, name);
}
std::string ResourceSpec::get_api_path() const {
  return get_resource_api(kind).path + build_path(name);
}

std::map<std::string, json> fetch_resource_bodies(const Cluster& cluster, Kind kind) {
  std::map<std::string, json> bodies;
  const bool is_array_response =
      kind == Kind::kComponentTemplate || kind == Kind::kComposableTemplate;
  if (!cluster.get_version().is_at_least(is_array_response         ? 7
                                         : kind == Kind::kPipeline ? 5
                                                                   : 1,
                                         is_array_response ? 8 : 0)) {
    return bodies;
  }
  const std::string path = get_resource_api(kind).path;
  const json response = cluster.request_json("GET", path, nullptr, {404});
  if (is_array_response) {
    for (const json& entry : get_or_null(response, "/" + path.substr(2) + "s")) {
      bodies[entry.at("name")] = entry.at(path.substr(2));
    }
  } else {
    for (const auto& [name, body] : response.items()) bodies[name] = body;
  }
  return bodies;
}

json convert_resource_body(MetadataConverter& converter, Kind kind, json body) {
  for (const char* key :
       {"name", "created_date", "created_date_millis", "modified_date", "modified_date_millis"}) {
    body.erase(key);
  }
  if (kind == Kind::kPipeline) return body;
  return kind == Kind::kLegacyTemplate ? converter.convert_legacy_template(body)
                                       : converter.convert_composable_template(std::move(body));
}

void SourceInspector::add_templates(std::vector<ResourceSpec>& resources) {
  if (options_.template_patterns.empty()) return;
  std::set<std::string> required_components;
  bool has_match = false;
  for (Kind kind : {Kind::kLegacyTemplate, Kind::kComposableTemplate, Kind::kComponentTemplate}) {
    for (auto& [name, body] : fetch_resource_bodies(source_cluster_, kind)) {
      bool is_required = kind == Kind::kComponentTemplate && required_components.contains(name);
      if (!is_required && !is_selected(options_.template_patterns, name, body)) continue;
      has_match = true;
      body["name"] = name;
      const std::optional<json> mutated_body = scripts_.mutate_template(body);
      if (!mutated_body) {
        dropped_labels_.push_back(ResourceSpec{kind, name}.get_label());
        continue;
      }
      try {
        resources.push_back({kind, mutated_body->at("name"),
                             convert_resource_body(converter_, kind, *mutated_body)});
      } catch (const PreconditionError& error) {
        throw PreconditionError("{}: {}", ResourceSpec{kind, name}.get_label(), error.what());
      }
      for (const json& component : get_or_null(*mutated_body, "/composed_of"))
        required_components.insert(to_plain_string(component));
    }
  }
  if (!has_match && !options_.template_patterns.contains('*')) {
    throw PreconditionError("{} has no template that matches -t {}", source_cluster_.get_name(),
                            options_.template_patterns);
  }
}

void SourceInspector::add_pipelines(std::vector<ResourceSpec>& resources) {
  std::vector<std::string> pipeline_names;
  for (const ResourceSpec& resource : resources) {
    collect_pipeline_names(get_or_null(resource.body, "/settings"), pipeline_names);
    collect_pipeline_names(get_or_null(resource.body, "/template/settings"), pipeline_names);
  }
  if (pipeline_names.empty() && options_.pipeline_patterns.empty()) return;
  std::map<std::string, json> pipelines = fetch_resource_bodies(source_cluster_, Kind::kPipeline);
  for (const auto& [name, body] : pipelines) {
    if (is_selected(options_.pipeline_patterns, name, body)) pipeline_names.push_back(name);
  }
  for (size_t i = 0; i < pipeline_names.size(); ++i) {
    auto pipeline = pipelines.extract(pipeline_names[i]);
    if (!pipeline) continue;
    resources.push_back({Kind::kPipeline, pipeline_names[i],
                         convert_resource_body(converter_, Kind::kPipeline, pipeline.mapped())});
    collect_pipeline_names(pipeline.mapped(), pipeline_names);
  }
}

}  // namespace shunt::reindex
