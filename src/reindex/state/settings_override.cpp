#include "reindex/state/settings_override.h"

namespace shunt::reindex {
namespace {

std::string get_entry_kind(SettingsOverride override_kind) {
  return override_kind == SettingsOverride::kBulkLoad ? "loading" : "pipeline";
}

// The translog durability is not overridden. One fsync per large bulk request has negligible cost,
// and it ensures that acknowledged writes survive a crash of the cluster.
json get_override_settings(SettingsOverride override_kind, const json& settings) {
  if (override_kind == SettingsOverride::kNoFinalPipeline) {
    return has_final_pipeline(settings) ? json{{"index.final_pipeline", "_none"}} : json();
  }
  json override_settings = {{"index.refresh_interval", "-1"}};
  if (settings.value("index.auto_expand_replicas", "false") == "false") {
    override_settings["index.number_of_replicas"] = "0";
  }
  return override_settings;
}

}  // namespace

void apply_override(const Cluster& cluster, StateIndex& state_index, SettingsOverride override_kind,
                    const std::string& index, const json& settings, job::JobContext& job_context) {
  const json override_settings = get_override_settings(override_kind, settings);
  json changed_settings;
  json original_settings;
  for (const auto& [name, value] : override_settings.items()) {
    // A null value resets a setting. Versions before 5.0 do not support that, so the default "1s"
    // is stored instead; the refresh interval is the only one of these settings that can be absent
    // there.
    const json current_value =
        settings.value(name, cluster.get_version().is_at_least(5) ? json() : json("1s"));
    if (current_value == value) continue;
    changed_settings[name] = value;
    original_settings[name] = current_value;
  }
  if (changed_settings.empty()) return;
  // The entry is written before the settings change, and add_entries() never overwrites. A process
  // that reads the overridden values therefore cannot store them as the original values.
  state_index.add_entries(
      get_entry_kind(override_kind),
      {{index, json{{"index", index}, {"settings", original_settings}}.dump()}});
  // A managed service may reject the bulk load settings with HTTP 400, which only slows the job
  // down.
  cluster.request_json(
      "PUT", build_path(index) + "/_settings", changed_settings,
      override_kind == SettingsOverride::kBulkLoad ? std::set<long>{400} : std::set<long>{});
  try {
    job_context.verify_lease();
  } catch (const job::LeaseLostError&) {
    // This process has stalled, so the owner may have called revert_overrides() before the PUT
    // above.
    if (!state_index.has_owner() ||
        !state_index.find_values(get_entry_kind(override_kind), {index}).front()) {
      cluster.request_json("PUT", build_path(index) + "/_settings", original_settings, {400, 404});
    }
    throw;
  }
}

void revert_overrides(const Cluster& cluster, StateIndex& state_index,
                      SettingsOverride override_kind) {
  std::map<json, std::vector<std::string>> indices_by_settings;
  state_index.for_each_value(get_entry_kind(override_kind), [&](const std::string& entry_json) {
    const json entry = json::parse(entry_json);
    indices_by_settings[entry.at("settings")].push_back(entry.at("index"));
  });
  for (const auto& [settings, indices] : indices_by_settings) {
    for (const std::string& path : build_batched_paths(indices)) {
      cluster.request_json("PUT", path + "/_settings?ignore_unavailable=true", settings, {404});
    }
    state_index.erase_entries(get_entry_kind(override_kind), indices);
  }
}

}  // namespace shunt::reindex
