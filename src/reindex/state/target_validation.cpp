#include "reindex/state/target_provisioner.h"

// The TargetProvisioner methods that validate whether the job may write to a resource.
namespace shunt::reindex {

using Existing = Options::ExistingPolicy;

std::set<std::string> TargetProvisioner::list_source_indices() const {
  std::set<std::string> names;
  if (source_cluster_ == nullptr) return names;
  for (const std::string& patterns : {options_.data_patterns, options_.index_patterns}) {
    if (patterns.empty()) continue;
    const json settings_by_index =
        source_cluster_->request_json("GET", build_path(patterns) + "/_settings");
    for (const auto& index : settings_by_index.items()) names.insert(index.key());
  }
  return names;
}

json TargetProvisioner::validate_existing_target(
    const ResourceSpec& resource, const json& settings_by_index,
    const std::set<std::string>& source_indices) const {
  const std::string& name = resource.name;
  for (const auto& [index, settings] : settings_by_index.items()) {
    if (source_indices.contains(index)) {
      throw PreconditionError(
          "index {} is one of the job's sources and cannot be a target; give the copy a different "
          "name with --rename or a mutator, and exclude that name from -i and -d",
          index);
    }
    if (has_final_pipeline(settings) && !options_.data_patterns.empty()) {
      throw PreconditionError(
          "index {} on {} has a final pipeline, which would modify the copied documents; unset "
          "index.final_pipeline",
          index, cluster_.get_name());
    }
  }
  const uint64_t document_count = count_documents(cluster_, {name});
  const bool is_existing_copy = !options_.since_timestamp.empty();
  if (options_.existing_policy == Existing::kFail && !is_existing_copy &&
      (document_count > 0 || resource.kind == ResourceSpec::Kind::kIndex)) {
    throw PreconditionError(
        "target {} already exists with {} on {}; delete it, or pass --existing append or "
        "--existing overwrite",
        name, format_plural(document_count, "document"), cluster_.get_name());
  }
  return {{"name", name},
          {"made", false},
          {"exclusive", document_count == 0 || is_existing_copy || options_.delete_missing}};
}

bool TargetProvisioner::needs_put(const ResourceSpec& resource,
                                  const std::map<std::string, json>& existing_bodies) const {
  auto it = existing_bodies.find(resource.name);
  if (it == existing_bodies.end()) return true;
  MetadataConverter converter(cluster_.get_version(), cluster_.get_version());
  if (convert_resource_body(converter, resource.kind, it->second) == resource.body ||
      get_or_null(it->second, "/_meta/managed") == true ||
      options_.existing_policy == Existing::kAppend) {
    return false;
  }
  if (options_.existing_policy == Existing::kOverwrite) return true;
  throw PreconditionError(
      "{} already has a different {}; pass --existing append to keep it, or --existing overwrite "
      "to replace it",
      cluster_.get_name(), resource.get_label());
}

TargetProvisioner::ProvisioningPlan TargetProvisioner::plan_provisioning(
    const std::vector<ResourceSpec>& resources, bool is_on_demand) {
  // The claims are read after the index settings. A claim is written before its index is created,
  // so the claim of an index that another worker has just created is always visible.
  std::vector<json> index_settings(resources.size());
  run_in_parallel(resources.size(), kRequestParallelism, [&](size_t i) {
    if (resources[i].stores_documents())
      index_settings[i] = fetch_index_settings(resources[i].name);
  });
  std::vector<std::string> claim_keys;
  for (const ResourceSpec& resource : resources) {
    claim_keys.push_back(resource.stores_documents() ? resource.name : resource.get_label());
  }
  const auto claims = state_index_.exists()
                          ? state_index_.find_values("claim", claim_keys)
                          : std::vector<std::optional<std::string>>(claim_keys.size());
  state_index_.check_no_conflicting_job("claim", claim_keys);

  const std::set<std::string> source_indices = list_source_indices();
  std::map<ResourceSpec::Kind, std::map<std::string, json>> existing_bodies_by_kind;
  ProvisioningPlan plan;
  for (size_t i = 0; i < resources.size(); ++i) {
    const ResourceSpec& resource = resources[i];
    if (!resource.stores_documents()) {
      if (!existing_bodies_by_kind.contains(resource.kind)) {
        existing_bodies_by_kind[resource.kind] = fetch_resource_bodies(cluster_, resource.kind);
      }
      if (!claims[i] && !needs_put(resource, existing_bodies_by_kind[resource.kind])) continue;
    }
    if (index_settings[i].empty()) plan.resources_to_create.push_back(resource);
    if (claims[i]) continue;
    json claim = {{"made", true}, {"exclusive", true}, {"on_demand", is_on_demand}};
    if (resource.stores_documents()) claim["name"] = resource.name;
    if (!index_settings[i].empty())
      claim = validate_existing_target(resource, index_settings[i], source_indices);
    plan.new_claims.push_back({claim_keys[i], claim.dump()});
  }
  return plan;
}

}  // namespace shunt::reindex
