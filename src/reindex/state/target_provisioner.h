#pragma once

#include "reindex/metadata/source_inspector.h"
#include "reindex/state/settings_override.h"

namespace shunt::reindex {

// An index, data stream or alias at the destination that documents are written to.
struct Target {
  std::string name;
  // The concrete indices that `name` resolves to.
  std::vector<std::string> index_names;
  // The index UUID. It is empty if `name` is a data stream or an alias.
  std::string uuid;
  // True if the target must contain only this job's documents.
  bool is_exclusive = false;
  // True if the server reconstructs _source on reads, so its bytes can differ from those written.
  bool rebuilds_source = false;
};

// Validates and creates a job's resources at the destination. It records a claim in the StateIndex
// before it creates a resource, so that a later run can distinguish the job's resources from
// preexisting ones. Thread-safe.
class TargetProvisioner {
 public:
  // `source_cluster` is null unless the source and the destination are the same cluster.
  TargetProvisioner(const Cluster& cluster, StateIndex& state_index, const Options& options,
                    const Cluster* source_cluster)
      : cluster_(cluster),
        state_index_(state_index),
        options_(options),
        source_cluster_(source_cluster) {}

  // Returns the subset of `resources` that must be created, without modifying the cluster. Throws
  // PreconditionError if the job may not use one of them.
  std::vector<ResourceSpec> validate_resources(const std::vector<ResourceSpec>& resources);
  void provision_resources(const std::vector<ResourceSpec>& resources);

  // Applies the settings overrides to the target `resource` and returns it. Creates the target
  // first if a data mutator has produced a new index name.
  Target prepare_target(const ResourceSpec& resource, bool uses_bulk_load_settings,
                        job::JobContext& job_context);
  // Returns the current state of the target `name`. Throws NonRetryableError if it does not exist.
  Target inspect_target(const std::string& name);

  // Returns the names of the targets for which the StateIndex has a claim.
  std::set<std::string> list_claimed_targets();

  // Refreshes the targets `names`, which makes all written documents visible to searches.
  void refresh_targets(const std::vector<std::string>& names) const;
  void wait_for_replicas(const std::vector<std::string>& names,
                         const std::stop_token& stop_token) const;

 private:
  struct ProvisioningPlan {
    std::vector<StateIndex::Entry> new_claims;  // The claims that the StateIndex does not have yet.
    std::vector<ResourceSpec> resources_to_create;
  };

  ProvisioningPlan plan_provisioning(const std::vector<ResourceSpec>& resources, bool is_on_demand);
  json validate_existing_target(const ResourceSpec& resource, const json& settings_by_index,
                                const std::set<std::string>& source_indices) const;
  bool needs_put(const ResourceSpec& resource,
                 const std::map<std::string, json>& existing_bodies) const;
  std::set<std::string> list_source_indices() const;
  void execute_plan(const ProvisioningPlan& plan);
  void create_resource(const ResourceSpec& resource) const;
  json fetch_index_settings(const std::string& name) const;
  json find_claim(const std::string& name);
  Target build_target(const std::string& name, const json& settings_by_index,
                      const json& claim) const;

  const Cluster& cluster_;
  StateIndex& state_index_;
  const Options& options_;
  const Cluster* source_cluster_;

  struct CachedTarget {
    std::mutex mutex;
    std::optional<Target> target;
    bool uses_bulk_load_settings = false;
  };
  std::mutex mutex_;
  std::map<std::string, CachedTarget> target_cache_;
};

}  // namespace shunt::reindex
