#include "reindex/state/target_provisioner.h"

#include <ranges>

#include "base/strings.h"

namespace shunt::reindex {

std::vector<ResourceSpec> TargetProvisioner::validate_resources(
    const std::vector<ResourceSpec>& resources) {
  return plan_provisioning(resources, false).resources_to_create;
}

void TargetProvisioner::provision_resources(const std::vector<ResourceSpec>& resources) {
  execute_plan(plan_provisioning(resources, false));
}

void TargetProvisioner::execute_plan(const ProvisioningPlan& plan) {
  const auto keys = plan.new_claims | std::views::transform(&StateIndex::Entry::key) |
                    std::ranges::to<std::vector>();
  state_index_.add_entries("claim", plan.new_claims);
  try {
    // The check follows the write, so if two jobs claim a key concurrently, at least one of them
    // detects the conflict.
    state_index_.check_no_conflicting_job("claim", keys);
  } catch (const PreconditionError&) {
    state_index_.erase_entries("claim", keys);
    throw;
  }
  const std::vector<ResourceSpec>& resources = plan.resources_to_create;
  for (auto group_begin = resources.begin(); group_begin != resources.end();) {
    auto group_end = std::find_if(group_begin, resources.end(), [&](auto& resource) {
      return resource.kind != group_begin->kind;
    });
    run_in_parallel(group_end - group_begin, kRequestParallelism,
                    [&](size_t i) { create_resource(group_begin[static_cast<ptrdiff_t>(i)]); });
    group_begin = group_end;
  }
}

void TargetProvisioner::create_resource(const ResourceSpec& resource) const {
  json body = resource.body;
  if (resource.kind == ResourceSpec::Kind::kDefaultIndex && options_.shard_count != 0) {
    body["settings"]["number_of_shards"] = options_.shard_count;
  }
  try {
    cluster_.request_json("PUT", resource.get_api_path(), body);
  } catch (const NonRetryableError& error) {
    // Another worker, or an earlier attempt whose response was lost, may have created the resource.
    if (resource.stores_documents() && !fetch_index_settings(resource.name).empty()) return;
    // A name that matches a data stream template can be created only as a data stream, and any
    // other name cannot. So this request succeeds exactly if that was the cause.
    if (resource.kind == ResourceSpec::Kind::kDefaultIndex &&
        cluster_.get_version().is_at_least(7, 9)) {
      const ResourceSpec data_stream{ResourceSpec::Kind::kDataStream, resource.name};
      if (!cluster_.request_json("PUT", data_stream.get_api_path(), nullptr, {400, 403, 404, 405})
               .is_null())
        return;
      if (!fetch_index_settings(resource.name).empty()) return;
    }
    throw NonRetryableError(
        "cannot create {}: {}{}", resource.get_label(), error.what(),
        resource.kind == ResourceSpec::Kind::kDataStream ? "; copy its template with -t" : "");
  }
}

json TargetProvisioner::fetch_index_settings(const std::string& name) const {
  json settings_by_index =
      cluster_.request_json("GET", build_path(name) + "/_settings", nullptr, {404});
  for (json& index : settings_by_index) index = flatten_settings(index.at("settings"));
  return settings_by_index;
}

json TargetProvisioner::find_claim(const std::string& name) {
  const std::optional<std::string> claim = state_index_.find_values("claim", {name}).front();
  return claim ? json::parse(*claim) : json();
}

Target TargetProvisioner::build_target(const std::string& name, const json& settings_by_index,
                                       const json& claim) const {
  if (settings_by_index.empty()) {
    throw NonRetryableError(
        "target {} was deleted from {} while the job was running; abort the job and start a new "
        "one",
        name, cluster_.get_name());
  }
  Target target{.name = name, .is_exclusive = get_or_null(claim, "/exclusive") == true};
  for (const auto& [index, settings] : settings_by_index.items()) {
    target.index_names.push_back(index);
    if (index == name) target.uuid = settings.value("index.uuid", "");
    target.rebuilds_source =
        target.rebuilds_source || cluster_.get_version().is_at_least(9, 2) ||
        settings.value("index.mode", "standard") != "standard" ||
        to_lowercase(settings.value("index.mapping.source.mode", "")) == "synthetic" ||
        settings.value("index.derived_source.enabled", "") == "true";
  }
  return target;
}

Target TargetProvisioner::inspect_target(const std::string& name) {
  return build_target(name, fetch_index_settings(name), find_claim(name));
}

Target TargetProvisioner::prepare_target(const ResourceSpec& resource, bool uses_bulk_load_settings,
                                         job::JobContext& job_context) {
  const std::string& name = resource.name;
  CachedTarget& cache_entry = [&]() -> CachedTarget& {
    std::lock_guard lock(mutex_);
    return target_cache_[name];
  }();
  std::lock_guard lock(cache_entry.mutex);
  // Only a concrete index is served from the cache. A data stream or alias may have rolled over.
  if (cache_entry.target && !cache_entry.target->uuid.empty() &&
      (cache_entry.uses_bulk_load_settings || !uses_bulk_load_settings)) {
    return *cache_entry.target;
  }

  json claim = find_claim(name);
  json settings_by_index = fetch_index_settings(name);
  if (claim.is_null() || (settings_by_index.empty() && get_or_null(claim, "/on_demand") == true)) {
    execute_plan(plan_provisioning({resource}, true));
    claim = find_claim(name);
    settings_by_index = fetch_index_settings(name);
  }
  Target target = build_target(name, settings_by_index, claim);
  for (const auto& [index, settings] : settings_by_index.items()) {
    if (claim.at("made") == false) break;
    apply_override(cluster_, state_index_, SettingsOverride::kNoFinalPipeline, index, settings,
                   job_context);
    if (uses_bulk_load_settings)
      apply_override(cluster_, state_index_, SettingsOverride::kBulkLoad, index, settings,
                     job_context);
  }
  cache_entry.uses_bulk_load_settings = uses_bulk_load_settings;
  return cache_entry.target.emplace(std::move(target));
}

std::set<std::string> TargetProvisioner::list_claimed_targets() {
  std::set<std::string> names;
  if (!state_index_.exists()) return names;
  state_index_.for_each_value("claim", [&](const std::string& claim_json) {
    if (json claim = json::parse(claim_json); claim.contains("name"))
      names.insert(to_plain_string(claim["name"]));
  });
  return names;
}

void TargetProvisioner::refresh_targets(const std::vector<std::string>& names) const {
  for (const std::string& path : build_batched_paths(names)) {
    // `_shards.total` includes unassigned replicas, so only `_shards.failed` indicates an error.
    const json response = cluster_.request_json("POST", path + "/_refresh?ignore_unavailable=true");
    if (get_or_null(response, "/_shards/failed") > 0)
      cluster_.require_all_shards(response, path.substr(1, 100));
  }
}

void TargetProvisioner::wait_for_replicas(const std::vector<std::string>& names,
                                          const std::stop_token& stop_token) const {
  for (const std::string& path : build_batched_paths(names)) {
    auto are_shards_ready = [&] {
      // HTTP 403 means that the account may not read the cluster health, so the wait is skipped.
      const json health = cluster_.request_json("GET", "/_cluster/health" + path, nullptr, {403});
      return health.is_null() ||
             (health.at("initializing_shards") == 0 && health["status"] != "red");
    };
    if (wait_until(are_shards_ready, options_.replica_wait_timeout, stop_token)) continue;
    if (stop_token.stop_requested()) throw CancelledError();
    throw NonRetryableError(
        "all documents are copied, but timed out after {} waiting for the replicas of {} on {} to "
        "initialize; check the cluster health and run the same command again",
        format_duration(options_.replica_wait_timeout), path.substr(1, 100), cluster_.get_name());
  }
}

}  // namespace shunt::reindex
