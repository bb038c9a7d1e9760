#include <algorithm>
#include <format>

#include "base/json.h"
#include "base/strings.h"
#include "base/terminal.h"
#include "base/units.h"
#include "tidb/reports.h"

namespace shunt::tidb {
namespace {

using nlohmann::json;
using TableRows = std::vector<std::vector<std::string>>;

std::string get_label(const Store& store, const std::string& name) {
  auto it = store.labels.find(name);
  return it == store.labels.end() ? "" : it->second;
}

// Returns false for TiFlash stores, which contain only learners, and for tombstones, which are
// empty.
bool participates_in_balancing(const Store& store) {
  return store.state != "Tombstone" && !get_label(store, "engine").starts_with("tiflash");
}

std::string get_zone(const Store& store, const PdSettings& settings) {
  const auto& location_labels = settings.location_labels;
  const bool uses_zone_label = location_labels.empty() ||
                               std::ranges::contains(location_labels, "zone") ||
                               location_labels.front() == "host";
  const std::string zone = get_label(store, uses_zone_label ? "zone" : location_labels.front());
  return zone.empty() ? "(no zone)" : zone;
}

// Returns the host of `store`. A host label is prefixed with the zone, because it is unique only
// within its zone.
std::string get_host(const Store& store, const PdSettings& settings) {
  const std::string host = get_label(store, "host");
  return host.empty() ? store.address.substr(0, store.address.rfind(':'))
                      : get_zone(store, settings) + "/" + host;
}

std::string format_skew_table(const std::string& label_name, const std::vector<Store>& stores,
                              const std::function<std::string(const Store&)>& get_group_name,
                              json& report_json) {
  struct GroupTotals {
    uint64_t store_count = 0;
    uint64_t leader_count = 0;
    uint64_t region_count = 0;
  };
  std::map<std::string, GroupTotals> totals_by_group;
  for (const Store& store : stores) {
    if (!participates_in_balancing(store)) continue;
    GroupTotals& totals = totals_by_group[get_group_name(store)];
    totals = {totals.store_count + 1, totals.leader_count + store.leader_count,
              totals.region_count + store.region_count};
  }
  TableRows table_rows = {{label_name, "stores"}};
  for (const auto& [name, totals] : totals_by_group) {
    table_rows.push_back({name, std::to_string(totals.store_count)});
    report_json[label_name][name] = {{"stores", totals.store_count},
                                     {"leaders", totals.leader_count},
                                     {"regions", totals.region_count}};
  }
  std::vector<std::string> bars(table_rows.size());
  for (auto [column_title, counter_member] : {std::pair{"leaders", &GroupTotals::leader_count},
                                              {"regions", &GroupTotals::region_count}}) {
    double total_count = 0;
    double max_count = 1;
    for (const auto& [name, totals] : totals_by_group) {
      total_count += static_cast<double>(totals.*counter_member);
      max_count = std::max(max_count, static_cast<double>(totals.*counter_member));
    }
    table_rows[0].insert(table_rows[0].end(), {column_title, "vs mean"});
    bars[0] += std::format("{:22}", column_title);
    size_t row_index = 1;
    for (const auto& [name, totals] : totals_by_group) {
      const auto count = static_cast<double>(totals.*counter_member);
      const double deviation_from_mean =
          total_count == 0 ? 0
                           : count * static_cast<double>(totals_by_group.size()) / total_count - 1;
      table_rows[row_index].insert(table_rows[row_index].end(),
                                   {format_count(totals.*counter_member),
                                    std::format("{:+.0f}%", 100 * deviation_from_mean)});
      bars[row_index++] += format_progress_bar(count / max_count, 20, stdout) + "  ";
    }
  }
  for (size_t row_index = 0; row_index < table_rows.size(); ++row_index)
    table_rows[row_index].push_back(bars[row_index]);
  return "\n" + format_table(table_rows, "lrrrrrl");
}

std::vector<std::string> collect_warnings(const std::vector<Store>& stores,
                                          const PdSettings& settings) {
  std::vector<std::string> warnings;
  if (!settings.label_property.empty()) {
    warnings.push_back(
        std::format("label-property is {}, which unbalances leaders; pd-ctl's `config delete "
                    "label-property` removes it",
                    settings.label_property));
  }
  if (settings.has_evict_leader_scheduler) {
    warnings.emplace_back(
        "an evict-leader scheduler is active; remove it once its store has recovered or been "
        "decommissioned");
  }
  for (const Store& store : stores) {
    if (store.state == "Tombstone") continue;
    if (store.state != "Up")
      warnings.push_back(std::format("store {} is {}", store.id, store.state));
    if (store.disk_usage_ratio > settings.low_space_ratio)
      warnings.push_back(std::format("store {} has a disk usage above low-space-ratio", store.id));
    for (const std::string& label : settings.location_labels) {
      if (!get_label(store, label).empty() || !participates_in_balancing(store)) continue;
      warnings.push_back(std::format("store {} lacks the location label {}", store.id, label));
    }
  }
  return warnings;
}

}  // namespace

job::JobReport build_stores_report(const PdClient& pd_client,
                                   std::optional<uint64_t> store_id_filter) {
  const PdSettings settings = pd_client.fetch_settings();
  std::vector<Store> stores = pd_client.fetch_stores();
  std::erase_if(
      stores, [&](const Store& store) { return store_id_filter && store.id != *store_id_filter; });
  if (store_id_filter && stores.empty())
    throw PreconditionError("PD {} has no store {}", pd_client.get_address(), *store_id_filter);

  json report_json = {{"stores", json::array()},
                      {"settings",
                       {{"location_labels", settings.location_labels},
                        {"strictly_match_label", settings.strictly_match_label},
                        {"max_replicas", settings.max_replicas},
                        {"high_space_ratio", settings.high_space_ratio},
                        {"low_space_ratio", settings.low_space_ratio}}},
                      {"warnings", collect_warnings(stores, settings)}};
  std::string text = format_table(
      {{"PD", pd_client.get_address()},
       {"location labels",
        std::format("[{}], strictly matched: {}", join_strings(settings.location_labels, ", "),
                    settings.strictly_match_label)},
       {"replicas", std::to_string(settings.max_replicas)},
       {"space ratios",
        std::format("high {}, low {}", settings.high_space_ratio, settings.low_space_ratio)}},
      "ll");
  TableRows table_rows = {{"address", "store", "state", "leaders", "regions", "weights", "used",
                           "version", "started", "labels"}};
  for (const Store& store : stores) {
    table_rows.push_back(
        {store.address, std::to_string(store.id), store.state, format_count(store.leader_count),
         format_count(store.region_count),
         std::format("{}/{}", store.leader_weight, store.region_weight),
         store.disk_usage_ratio ? std::format("{:.1f}%", 100 * *store.disk_usage_ratio) : "?",
         store.version, store.start_time, join_strings(store.labels, ",", [](auto& label) {
           return label.first + "=" + label.second;
         })});
    report_json["stores"].push_back(
        {{"id", store.id},
         {"address", store.address},
         {"state", store.state},
         {"leaders", store.leader_count},
         {"regions", store.region_count},
         {"leader_weight", store.leader_weight},
         {"region_weight", store.region_weight},
         {"used", store.disk_usage_ratio ? json(*store.disk_usage_ratio) : json()},
         {"version", store.version},
         {"started", store.start_time},
         {"labels", store.labels}});
  }
  text += "\n" + format_table(table_rows, "lrlrrrrlll");
  if (!store_id_filter) {
    text += format_skew_table(
        "zone", stores, [&](auto& store) { return get_zone(store, settings); },
        report_json["skew"]);
    text += format_skew_table(
        "host", stores, [&](auto& store) { return get_host(store, settings); },
        report_json["skew"]);
  }
  if (!report_json["warnings"].empty()) text += "\n";
  for (const json& warning : report_json["warnings"])
    text += std::format("Warning: {}.\n", warning.get<std::string>());
  return {text, to_display_json(report_json)};
}

}  // namespace shunt::tidb
