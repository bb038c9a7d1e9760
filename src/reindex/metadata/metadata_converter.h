#pragma once

#include "reindex/client/cluster.h"

namespace shunt::reindex {

// Converts index and template metadata from the format of the source version to that of the
// destination version. It sends no requests. Its methods throw PreconditionError for metadata that
// the destination cannot represent.
class MetadataConverter {
 public:
  enum class ResourceType { kIndex, kTemplate };

  MetadataConverter(Version source_version, Version destination_version)
      : source_version_(source_version), destination_version_(destination_version) {}

  // Returns an object with the converted `settings`, `mappings` and `aliases` of `body`.
  json convert_index(const json& body, ResourceType resource_type);
  json convert_legacy_template(const json& body);
  // Converts a composable index template or a component template.
  json convert_composable_template(json body);

  // Returns the names of the user-configured settings that conversions have omitted so far.
  const std::set<std::string>& get_omitted_settings() const { return omitted_settings_; }

 private:
  json convert_settings(const json& source_settings, ResourceType resource_type);
  json convert_mappings(const json& source_mappings) const;

  Version source_version_;
  Version destination_version_;
  std::set<std::string> omitted_settings_;
};

// Returns `settings` in the flat form {"index.a.b": "text"}. If a setting occurs in both nested and
// dotted form, the dotted form takes precedence.
json flatten_settings(const json& settings);

// Returns an object from type name to mapping. For a `version` without mapping types, its only key
// is "_doc".
json get_mappings_by_type(const json& mappings, const Version& version);

// Converts the `mapping` of one type from the syntax of `source_version` to that of
// `destination_version`.
json convert_mapping(json mapping, const Version& source_version,
                     const Version& destination_version);

// Adds the fields of `mapping` to `merged_mapping`. Throws PreconditionError if they define a field
// differently. `path` is the prefix of the field name in that error.
void merge_mappings(json& merged_mapping, const json& mapping, const std::string& path = "");

// Returns the type of the field at the dotted `field_path`, or std::nullopt if `mapping` has no
// such field.
std::optional<std::string> find_field_type(const json& mapping, std::string_view field_path);

}  // namespace shunt::reindex
