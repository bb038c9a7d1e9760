#pragma once

#include "base/json.h"
#include "reindex/metadata/metadata_converter.h"
#include "reindex/model/options.h"
#include "reindex/model/source.h"
#include "reindex/script/script_runner.h"

namespace shunt::reindex {

// Builds the BackingIndex for `index` from the "settings" member of its metadata `body`.
BackingIndex parse_backing_index(const std::string& index, const json& body);

// An index, data stream, template or ingest pipeline to create at the destination.
struct ResourceSpec {
  enum class Kind {
    kPipeline,
    kIndex,
    kComponentTemplate,
    kComposableTemplate,
    kLegacyTemplate,
    kDataStream,
    kDefaultIndex,  // An index whose settings and mappings come from the destination's templates.
  };
  Kind kind = Kind::kIndex;
  std::string name;
  json body;

  bool stores_documents() const { return kind == Kind::kIndex || kind >= Kind::kDataStream; }
  // Returns the kind and name for messages, such as "component template base".
  std::string get_label() const;
  std::string get_api_path() const;
};

// Reads the source cluster's metadata and applies the user's filters and mutators to it. It
// modifies neither cluster. Its methods throw PreconditionError for a resource that cannot be
// copied exactly.
class SourceInspector {
 public:
  // `target_names` lists the job's targets in the source cluster, which are never treated as
  // sources.
  SourceInspector(const Cluster& source_cluster, const Version& destination_version,
                  bool is_same_cluster, const Options& options, ScriptRunner& scripts,
                  std::set<std::string> target_names);

  // Returns the sources whose documents are copied, sorted by the user's comparator or by name.
  std::vector<Source> list_sources();
  // Returns the resources that the destination needs, in creation order.
  std::vector<ResourceSpec> list_resources(const std::vector<Source>& sources);
  // Returns warnings about the settings and resources that list_resources() has omitted.
  std::vector<std::string> get_warnings() const;

 private:
  struct IndexMetadata {
    // The index metadata plus "name". A data stream has the metadata of its newest backing index.
    json body;
    std::vector<BackingIndex> backing_indices;
    bool is_data_stream = false;
  };

  std::map<std::string, IndexMetadata> fetch_index_metadata(const std::string& patterns) const;
  std::optional<Source> build_source(const std::string& name, const IndexMetadata& metadata);
  void check_copyable(const std::string& name, const json& mapping) const;
  std::optional<json> mutate_and_rename_index(const json& body);
  void add_indices(std::vector<ResourceSpec>& resources);
  void add_templates(std::vector<ResourceSpec>& resources);
  void add_pipelines(std::vector<ResourceSpec>& resources);

  const Cluster& source_cluster_;
  const Version destination_version_;
  const bool is_same_cluster_;
  const Options& options_;
  ScriptRunner& scripts_;
  const std::set<std::string> target_names_;
  MetadataConverter converter_;
  std::vector<std::string> dropped_labels_;
};

// Returns the bodies of all templates or pipelines of `kind` in `cluster`, by name.
std::map<std::string, json> fetch_resource_bodies(const Cluster& cluster, ResourceSpec::Kind kind);
// Converts a template or pipeline `body` to the format of the destination version of `converter`.
json convert_resource_body(MetadataConverter& converter, ResourceSpec::Kind kind, json body);

}  // namespace shunt::reindex
