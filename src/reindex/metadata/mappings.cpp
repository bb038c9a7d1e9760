#include <regex>

#include "base/strings.h"
#include "reindex/metadata/metadata_converter.h"

namespace shunt::reindex {
namespace {

void erase_keys(json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) object.erase(key);
}

bool is_enabled(const json& value) { return value == true || value == "true" || value == "yes"; }

// Converts `formats` to the syntax of version 7: camel-case names such as dateOptionalTime become
// snake case, and Joda patterns become java.time patterns, in which Y is the week-based year.
std::string convert_joda_date_format(std::string_view formats) {
  static const std::regex camel_case_regex(
      "(date|basic|strict|hour|week|year|time|ordinal|tTime)\\w*");
  static const std::regex uppercase_regex("[A-Z]");
  return join_strings(split_string(formats, '|'), "|", [](std::string_view joda_format) {
    std::string format(joda_format);
    if (std::regex_match(format, camel_case_regex))
      return to_lowercase(std::regex_replace(format, uppercase_regex, "_$&"));
    if (format.starts_with('8')) return format.substr(1);
    bool is_quoted = false;
    return join_strings(split_string(format, '\''), "'", [&](std::string_view segment) {
      if (std::exchange(is_quoted, !is_quoted)) return std::string(segment);
      std::string pattern = replace_all(replace_all(segment, "x", "\n"), "Y", "y");
      pattern = replace_all(replace_all(pattern, "ZZZ", "VV"), "ZZ", "XXX");
      return replace_all(replace_all(pattern, "Z", "XX"), "\n", "Y");
    });
  });
}

// Converts a 1.x multi_field. The subfield called `name` becomes the main field, and the other
// subfields stay in "fields".
void expand_multi_field(json& field, const std::string& name) {
  json subfields = field.value("fields", json::object());
  field = subfields.value(name, json{{"type", "string"}, {"index", "no"}});
  subfields.erase(name);
  if (!subfields.empty()) field["fields"] = subfields;
}

void upgrade_field_to_v2(json& field, const std::string& name) {
  if (get_or_null(field, "/type") == "multi_field") expand_multi_field(field, name);
  if (field.contains("index_analyzer")) {
    field.emplace("search_analyzer", field.value("analyzer", json("standard")));
    field["analyzer"] = field["index_analyzer"];
  }
  if (field.contains("position_offset_gap")) {
    field["position_increment_gap"] = field["position_offset_gap"];
  }
  erase_keys(field, {"index_analyzer", "position_offset_gap", "path", "index_name",
                     "postings_format", "doc_values_format", "compress", "compress_threshold"});
}

void upgrade_field_to_v5(json& field) {
  const json index_parameter = get_or_null(field, "/index");
  if (index_parameter.is_string()) field.erase("index");
  if (index_parameter == "no") field["index"] = false;
  if (field.contains("store")) field["store"] = is_enabled(field["store"]);
  if (get_or_null(field, "/norms").is_object())
    field["norms"] = field["norms"].value("enabled", true);
  if (is_enabled(get_or_null(field, "/omit_norms"))) field["norms"] = false;
  erase_keys(field, {"omit_norms", "fielddata", "precision_step", "numeric_resolution", "lat_lon",
                     "geohash", "geohash_prefix", "geohash_precision", "validate", "normalize",
                     "payloads"});
  if (get_or_null(field, "/type") != "string") return;
  if (index_parameter == "not_analyzed" ||
      (index_parameter == "no" && is_enabled(get_or_null(field, "/doc_values")))) {
    field["type"] = "keyword";
    erase_keys(field, {"analyzer", "search_analyzer", "search_quote_analyzer", "term_vector",
                       "position_increment_gap", "index_options"});
  } else {
    field["type"] = "text";
    erase_keys(field, {"ignore_above", "doc_values", "null_value"});
  }
}

void downgrade_field_to_v2(json& field) {
  const json type = get_or_null(field, "/type");
  const bool is_indexed = get_or_null(field, "/index") != false;
  field.erase("index");
  if (type == "text" || type == "keyword") field["type"] = "string";
  if (type == "keyword" || !is_indexed) field["index"] = is_indexed ? "not_analyzed" : "no";
  if (field.contains("norms")) field["norms"] = {{"enabled", field["norms"]}};
  field.erase("fielddata");
}

void convert_field(json& field, const std::string& name, const Version& source_version,
                   const Version& destination_version) {
  if (!field.is_object()) return;
  if (!source_version.is_at_least(2)) upgrade_field_to_v2(field, name);
  // A 5.x cluster can contain indices created by 2.x, whose mappings still use the "string" type.
  if (destination_version.is_at_least(5) &&
      (!source_version.is_at_least(5) || get_or_null(field, "/type") == "string"))
    upgrade_field_to_v5(field);
  if (source_version.is_at_least(5) && !destination_version.is_at_least(5))
    downgrade_field_to_v2(field);
  if (destination_version.is_at_least(6)) field.erase("include_in_all");
  if (destination_version.is_at_least(8)) field.erase("boost");
  if (destination_version.is_at_least(7) && !source_version.is_at_least(7) &&
      get_or_null(field, "/format").is_string()) {
    field["format"] = convert_joda_date_format(to_plain_string(field["format"]));
  }
  if (get_or_null(field, "/type") ==
      (destination_version.is_opensearch ? "flattened" : "flat_object")) {
    field = {{"type", destination_version.is_opensearch ? "flat_object" : "flattened"}};
  }
  for (const char* children_key : {"properties", "fields"}) {
    if (!field.contains(children_key)) continue;
    for (const auto& [child_name, child_field] : field[children_key].items())
      convert_field(child_field, child_name, source_version, destination_version);
  }
}

}  // namespace

json convert_mapping(json mapping, const Version& source_version,
                     const Version& destination_version) {
  if (!mapping.is_object()) {
    throw PreconditionError("a mapping must be a JSON object, but is {}", mapping.dump());
  }
  if (!source_version.is_at_least(2)) {
    erase_keys(mapping, {"_id", "_type", "_index", "_uid", "_analyzer", "_boost", "analyzer",
                         "index_analyzer", "search_analyzer"});
    for (const char* key : {"_routing", "_source", "_timestamp"}) {
      if (mapping.contains(key)) upgrade_field_to_v2(mapping[key], key);
    }
  }
  if (destination_version.is_at_least(5)) erase_keys(mapping, {"_timestamp", "_ttl", "transform"});
  if (destination_version.is_at_least(6)) erase_keys(mapping, {"_all", "_parent"});
  if (destination_version.is_at_least(8)) mapping.erase("_field_names");
  convert_field(mapping, "", source_version, destination_version);
  if (destination_version.is_at_least(7) && !source_version.is_at_least(7) &&
      mapping.contains("dynamic_date_formats")) {
    for (json& format : mapping["dynamic_date_formats"])
      format = convert_joda_date_format(to_plain_string(format));
  }
  if (!mapping.contains("dynamic_templates")) return mapping;
  for (json& template_entry : mapping["dynamic_templates"]) {
    for (json& dynamic_template : template_entry) {
      if (dynamic_template.contains("mapping"))
        convert_field(dynamic_template["mapping"], "{name}", source_version, destination_version);
    }
  }
  return mapping;
}

void merge_mappings(json& merged_mapping, const json& mapping, const std::string& path) {
  for (const auto& [key, value] : mapping.items()) {
    if (!merged_mapping.contains(key)) {
      merged_mapping[key] = value;
    } else if (key == "dynamic_templates" && path.empty()) {
      for (const json& dynamic_template : value) {
        if (!std::ranges::contains(merged_mapping[key], dynamic_template))
          merged_mapping[key].push_back(dynamic_template);
      }
    } else if (value.is_object() && merged_mapping[key].is_object()) {
      if (key != "_meta") merge_mappings(merged_mapping[key], value, path + key + ".");
    } else if (merged_mapping[key] != value) {
      throw PreconditionError(
          "the mappings to be merged define {}{} as both {} and {}; resolve the conflict in an "
          "index mutator",
          replace_all(path, "properties.", ""), key, merged_mapping[key].dump(), value.dump());
    }
  }
}

std::optional<std::string> find_field_type(const json& mapping, std::string_view field_path) {
  const json* current_field = &mapping;
  for (std::string_view name : split_string(field_path, '.')) {
    const json& children =
        get_or_null(*current_field, current_field->contains("fields") ? "/fields" : "/properties");
    if (!children.contains(name)) return std::nullopt;
    current_field = &children[std::string(name)];
  }
  return current_field->value("type", "object");
}

}  // namespace shunt::reindex
