#include "reindex/metadata/metadata_converter.h"

#include "base/strings.h"
#include "reindex/metadata/index_patterns.h"

namespace shunt::reindex {
namespace {

// Each constant is a list of patterns for setting names without the "index." prefix.
constexpr std::string_view kServerManagedSettings =
    "uuid,history.uuid,provided_name,creation_date*,version.*,resize.*,shrink.*,legacy.*,"
    "verified_before_close,verified_read_only,frozen,search.throttled,remote_store.*,replication.*,"
    "routing.allocation.initial_recovery.*,routing.allocation.include._tier_preference,"
    "store.snapshot.*,searchable_snapshot.*,downsample.*,xpack.ccr.*,format";
constexpr std::string_view kClusterSpecificSettings = "blocks.*,routing.allocation.*";
constexpr std::string_view kLifecycleSettings =
    "lifecycle.*,plugins.index_state_management.*,opendistro.index_state_management.*";
constexpr std::string_view kProductSpecificSettings =
    "plugins.*,opendistro.*,xpack.*,knn*,mapping.exclude_source_vectors,mapping.source.mode,seq_no."
    "*,"
    "disable_sequence_numbers";
constexpr std::string_view kSettingsRemovedIn5 =
    "merge.policy.type,merge.scheduler.type,translog.flush_threshold_ops,translog.interval,"
    "translog.flush_threshold_period,translog.disable_flush,translog.fs.type,store.throttle.*,"
    "codec.bloom.load,cache.query.enable,cache.field.*,cache.filter.*,gateway.*,compound_on_flush,"
    "index_concurrency,fail_on_merge_failure";
constexpr std::string_view kSettingsRemovedIn7 =
    "mapper.dynamic,mapping.single_type,ttl.*,warmer.enabled";
constexpr std::string_view kSettingsRemovedIn8 =
    "translog.retention.*,soft_deletes.enabled,max_adjacency*";

json stringify_setting(const json& value) {
  if (!value.is_array()) return value.is_null() ? value : json(to_plain_string(value));
  json strings = json::array();
  for (const json& element : value) strings.push_back(to_plain_string(element));
  return strings;
}

void add_flattened_settings(json& flat_settings, const std::string& prefix, const json& settings) {
  for (bool is_nested : {true, false}) {
    for (const auto& [key, value] : settings.items()) {
      if (value.is_object() != is_nested) continue;
      const std::string name = prefix + key;
      if (is_nested) {
        add_flattened_settings(flat_settings, name + ".", value);
      } else {
        flat_settings[name.starts_with("index.") ? name : "index." + name] =
            stringify_setting(value);
      }
    }
  }
}

}  // namespace

json flatten_settings(const json& settings) {
  json flat_settings = json::object();
  add_flattened_settings(flat_settings, "", settings);
  return flat_settings;
}

json get_mappings_by_type(const json& mappings, const Version& version) {
  if (!mappings.is_object()) return json::object();
  return version.is_at_least(7) ? json{{"_doc", mappings}} : mappings;
}

json MetadataConverter::convert_settings(const json& source_settings, ResourceType resource_type) {
  const bool is_cross_product = source_version_.is_opensearch != destination_version_.is_opensearch;
  const json flat_settings = flatten_settings(source_settings);
  json converted_settings = json::object();
  for (const auto& [name, value] : flat_settings.items()) {
    auto matches_setting = [key = name.substr(6)](std::string_view patterns) {
      return matches_patterns(patterns, key);
    };
    if (matches_setting(kServerManagedSettings) ||
        (matches_setting(kSettingsRemovedIn5) && destination_version_.is_at_least(5)) ||
        (matches_setting(kSettingsRemovedIn7) && destination_version_.is_at_least(7) &&
         !source_version_.is_at_least(7)) ||
        (matches_setting(kSettingsRemovedIn8) &&
         (destination_version_.is_at_least(8) || destination_version_.is_opensearch) &&
         !source_version_.is_opensearch)) {
      continue;
    }
    // An index's lifecycle policy is omitted because it could roll over, freeze or delete the index
    // during the copy.
    if (matches_setting(kClusterSpecificSettings) ||
        (matches_setting(kLifecycleSettings) &&
         (is_cross_product || resource_type == ResourceType::kIndex)) ||
        (matches_setting(kProductSpecificSettings) && is_cross_product)) {
      omitted_settings_.insert(name);
    } else {
      converted_settings[name] = value;
    }
  }
  return converted_settings;
}

json MetadataConverter::convert_mappings(const json& source_mappings) const {
  json mappings_by_type = get_mappings_by_type(source_mappings, source_version_);
  for (json& mapping : mappings_by_type)
    mapping = convert_mapping(mapping, source_version_, destination_version_);
  if (destination_version_.preserves_types_from(source_version_)) return mappings_by_type;
  // The server has already merged _default_ into each type of an index, but not of a template.
  json merged_mapping = json::object();
  for (const auto& [type, mapping] : mappings_by_type.items()) {
    if (type != "_default_") merge_mappings(merged_mapping, mapping);
  }
  if (mappings_by_type.contains("_default_")) {
    mappings_by_type["_default_"].merge_patch(merged_mapping);
    merged_mapping = mappings_by_type["_default_"];
  }
  return destination_version_.is_at_least(7) || merged_mapping.empty()
             ? merged_mapping
             : json{{destination_version_.get_default_type(), merged_mapping}};
}

json MetadataConverter::convert_index(const json& body, ResourceType resource_type) {
  json aliases = body.value("aliases", json::object());
  for (json& alias : aliases) {
    if (!destination_version_.is_at_least(6, 4)) alias.erase("is_write_index");
    if (!destination_version_.is_at_least(7, 7)) alias.erase("is_hidden");
  }
  return {{"settings", convert_settings(get_or_null(body, "/settings"), resource_type)},
          {"mappings", convert_mappings(get_or_null(body, "/mappings"))},
          {"aliases", aliases}};
}

json MetadataConverter::convert_legacy_template(const json& body) {
  json converted_body = convert_index(body, ResourceType::kTemplate);
  json patterns = body.value("index_patterns", get_or_null(body, "/template"));
  if (!patterns.is_array()) patterns = json::array({patterns});
  if (destination_version_.is_at_least(6)) {
    converted_body["index_patterns"] = patterns;
  } else if (patterns.size() == 1) {
    converted_body["template"] = patterns[0];
  } else {
    throw PreconditionError(
        "{} supports only one index pattern per template, but the template has {}; change it in a "
        "template mutator",
        destination_version_.to_string(), patterns.dump());
  }
  converted_body["order"] = body.value("order", json(0));
  if (destination_version_.is_at_least(5) && body.contains("version"))
    converted_body["version"] = body["version"];
  return converted_body;
}

json MetadataConverter::convert_composable_template(json body) {
  if (!destination_version_.is_at_least(7, 8)) {
    throw PreconditionError("{} does not support composable templates; exclude them from -t",
                            destination_version_.to_string());
  }
  const bool is_cross_product = source_version_.is_opensearch != destination_version_.is_opensearch;
  if (body.contains("template")) {
    json& template_body = body["template"];
    if (is_cross_product && template_body.contains("lifecycle"))
      omitted_settings_.insert("lifecycle");
    json converted_body = convert_index(template_body, ResourceType::kTemplate);
    template_body = is_cross_product ? json::object() : template_body;
    for (const auto& [key, section] : converted_body.items()) {
      template_body.erase(key);
      if (!section.empty()) template_body[key] = section;
    }
  }
  if (!is_cross_product) return body;
  for (const char* key :
       {"allow_auto_create", "ignore_missing_component_templates", "deprecated"}) {
    body.erase(key);
  }
  if (body.contains("data_stream")) {
    const json timestamp_field = get_or_null(body, "/data_stream/timestamp_field/name");
    if (!timestamp_field.is_null() && timestamp_field != "@timestamp") {
      throw PreconditionError(
          "{} requires @timestamp as the timestamp field of a data stream, but the template "
          "specifies {}",
          destination_version_.to_string(), timestamp_field.dump());
    }
    body["data_stream"] = json::object();
  }
  return body;
}

}  // namespace shunt::reindex
