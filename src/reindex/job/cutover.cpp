#include "reindex/job/cutover.h"

#include <algorithm>

namespace shunt::reindex {
namespace {

// Returns the current definition of `alias` (filter, routing and flags), by destination index.
std::map<std::string, json> fetch_alias_definitions(const ReindexContext& context,
                                                    const std::string& alias) {
  std::map<std::string, json> current_definitions;
  const json response = context.destination_cluster.request_json(
      "GET", "/_alias" + build_path(alias), nullptr, {404});
  for (const auto& [index, body] : response.items()) {
    if (get_or_null(body, "/aliases").contains(alias))
      current_definitions[index] = body["aliases"][alias];
  }
  return current_definitions;
}

// Returns the new definition of `alias` by target name. The alias is assigned to the targets of the
// `sources` that have it, or to all targets if no source has it.
std::map<std::string, json> plan_alias_definitions(const std::string& alias,
                                                   const std::vector<Source>& sources,
                                                   const DocumentCounts& expected_counts) {
  std::map<std::string, json> definition_by_source;
  for (const Source& source : sources) {
    if (source.aliases.contains(alias)) definition_by_source[source.name] = source.aliases[alias];
  }
  std::map<std::string, json> new_definitions;
  for (const auto& [target_name, target_counts] : expected_counts.counts_by_target) {
    if (definition_by_source.empty()) new_definitions[target_name] = json::object();
    for (const std::string& source : target_counts.source_names) {
      if (!definition_by_source.contains(source)) continue;
      json& new_definition =
          new_definitions.emplace(target_name, definition_by_source[source]).first->second;
      if (get_or_null(definition_by_source[source], "/is_write_index") == true)
        new_definition["is_write_index"] = true;
    }
  }
  // If several targets inherit is_write_index, only the last one in name order keeps the flag.
  bool has_write_index = false;
  for (auto new_definition = new_definitions.rbegin(); new_definition != new_definitions.rend();
       ++new_definition) {
    if (get_or_null(new_definition->second, "/is_write_index") == true &&
        std::exchange(has_write_index, true)) {
      new_definition->second["is_write_index"] = false;
    }
  }
  return new_definitions;
}

}  // namespace

void check_aliases(ReindexContext& context, const std::vector<Source>& sources) {
  for (const std::string& alias : context.options.aliases_to_switch) {
    bool is_target = !context.get_scripts()->has_data_mutators() &&
                     std::ranges::contains(sources, alias, &Source::target_name);
    if (is_target || context.destination_cluster
                         .request_json("GET", build_path(alias) + "/_settings", nullptr, {404})
                         .contains(alias)) {
      throw PreconditionError(
          "{} is an index name on {}, so it cannot be an alias; pass a different name to "
          "--switch-alias",
          alias, context.destination_cluster.get_name());
    }
  }
}

std::vector<std::string> list_indices_losing_alias(const ReindexContext& context,
                                                   const std::string& alias,
                                                   const std::vector<Source>& sources,
                                                   const DocumentCounts& expected_counts) {
  // Within one cluster, the alias may also include indices unrelated to the job, which keep it.
  auto has_alias = [&](const Source& source) { return source.aliases.contains(alias); };
  const bool is_limited_to_sources =
      context.is_same_cluster && std::ranges::any_of(sources, has_alias);
  std::vector<std::string> indices;
  for (const auto& [index, alias_definition] : fetch_alias_definitions(context, alias)) {
    if (expected_counts.counts_by_target.contains(index)) continue;
    if (!is_limited_to_sources || std::ranges::contains(sources, index, &Source::name)) {
      indices.push_back(index);
    }
  }
  return indices;
}

json build_alias_actions(const ReindexContext& context, const std::vector<Source>& sources,
                         const DocumentCounts& expected_counts) {
  json actions = json::array();
  for (const std::string& alias : context.options.aliases_to_switch) {
    for (const std::string& index :
         list_indices_losing_alias(context, alias, sources, expected_counts)) {
      actions.push_back({{"remove", {{"index", index}, {"alias", alias}}}});
    }
    const auto current_definitions = fetch_alias_definitions(context, alias);
    const auto new_definitions = plan_alias_definitions(alias, sources, expected_counts);
    if (new_definitions.empty()) {
      throw NonRetryableError("cannot switch alias {}: the job has written no target index for it",
                              alias);
    }
    for (auto [index, alias_definition] : new_definitions) {
      if (current_definitions.contains(index)) continue;
      alias_definition.update({{"index", index}, {"alias", alias}});
      actions.push_back({{"add", alias_definition}});
    }
  }
  return actions;
}

}  // namespace shunt::reindex
