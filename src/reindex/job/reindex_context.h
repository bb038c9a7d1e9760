#pragma once

#include "reindex/state/target_provisioner.h"

namespace shunt::reindex {

// Owns the options, cluster clients, readers, writer and scripts of one reindex job. Thread-safe.
class ReindexContext {
 public:
  // Queries the version of each cluster. Throws PreconditionError if one is unsupported.
  explicit ReindexContext(Options job_options);

  // Returns the scripts. They are loaded on first use, and reloaded after the start time changes.
  std::shared_ptr<ScriptRunner> get_scripts();
  void set_start_time(int64_t start_time_ms);
  int64_t get_start_time();

  SourceInspector make_inspector(ScriptRunner& scripts);

  const Options options;
  const Cluster source_cluster;
  const Cluster destination_cluster;
  const bool is_same_cluster;
  const std::string job_key;
  DocumentReader source_reader{source_cluster};
  DocumentReader destination_reader{destination_cluster};
  BulkWriter writer{destination_cluster};
  StateIndex state_index{destination_cluster, job_key};
  TargetProvisioner provisioner{destination_cluster, state_index, options,
                                is_same_cluster ? &source_cluster : nullptr};

 private:
  std::mutex mutex_;
  int64_t start_time_ms_;
  std::shared_ptr<ScriptRunner> scripts_;
};

// Returns the query for all documents of `source` that the job copies.
DocumentQuery build_full_query(const Source& source);

}  // namespace shunt::reindex
