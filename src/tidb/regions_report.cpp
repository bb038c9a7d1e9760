#include <algorithm>
#include <format>

#include "base/json.h"
#include "base/strings.h"
#include "base/terminal.h"
#include "base/units.h"
#include "tidb/reports.h"

namespace shunt::tidb {

job::JobReport build_regions_report(const PdClient& pd_client, const RegionFilter& filter) {
  std::map<uint64_t, std::string> store_addresses;
  for (const Store& store : pd_client.fetch_stores()) store_addresses[store.id] = store.address;
  if (filter.store_id && !store_addresses.contains(*filter.store_id)) {
    throw PreconditionError("PD {} has no store {}", pd_client.get_address(), *filter.store_id);
  }

  std::multimap<uint64_t, Region, std::greater<>> largest_regions;
  uint64_t match_count = 0;
  auto collect_region = [&](Region region) {
    if ((filter.store_id && !std::ranges::contains(region.peer_store_ids, *filter.store_id)) ||
        (filter.peer_count && region.peer_store_ids.size() != *filter.peer_count) ||
        (filter.is_leaderless && region.leader_store_id)) {
      return;
    }
    ++match_count;
    const uint64_t size_mib = region.size_mib;
    largest_regions.emplace(size_mib, std::move(region));
    if (largest_regions.size() > filter.max_count)
      largest_regions.erase(std::prev(largest_regions.end()));
  };
  const bool counts_all_matches =
      filter.region_id || filter.store_id || filter.peer_count || filter.is_leaderless;
  if (filter.region_id) {
    auto region = pd_client.fetch_region(*filter.region_id);
    if (!region)
      throw PreconditionError("PD {} has no region {}", pd_client.get_address(), *filter.region_id);
    collect_region(*region);
  } else if (filter.store_id) {
    pd_client.visit_store_regions(*filter.store_id, collect_region);
  } else if (counts_all_matches) {
    pd_client.visit_all_regions(collect_region);
  } else {
    pd_client.visit_largest_regions(filter.max_count, collect_region);
  }

  auto format_store_ids = [](const std::vector<uint64_t>& store_ids) {
    return store_ids.empty() ? "-" : join_strings(store_ids, ",", [](uint64_t store_id) {
      return std::to_string(store_id);
    });
  };
  std::vector<std::vector<std::string>> table_rows = {
      {"region", "stores", "leader", "leader's address", "down", "pending", "size", "keys"}};
  nlohmann::json report_json = {{"regions", nlohmann::json::array()}};
  for (const auto& [size_mib, region] : largest_regions) {
    const std::string leader_address =
        region.leader_store_id ? store_addresses[*region.leader_store_id] : "";
    table_rows.push_back({std::to_string(region.id), format_store_ids(region.peer_store_ids),
                          region.leader_store_id ? std::to_string(*region.leader_store_id) : "none",
                          leader_address, format_store_ids(region.down_store_ids),
                          format_store_ids(region.pending_store_ids), format_bytes(size_mib * kMiB),
                          format_count(region.key_count)});
    report_json["regions"].push_back(
        {{"id", region.id},
         {"stores", region.peer_store_ids},
         {"leader",
          region.leader_store_id ? nlohmann::json(*region.leader_store_id) : nlohmann::json()},
         {"leader_address", leader_address},
         {"down", region.down_store_ids},
         {"pending", region.pending_store_ids},
         {"mebibytes", size_mib},
         {"keys", region.key_count}});
  }
  std::string text =
      largest_regions.empty() ? "No such region.\n" : format_table(table_rows, "rlrlllrr");
  if (counts_all_matches) report_json["matches"] = match_count;
  if (match_count > largest_regions.size()) {
    text += std::format("The largest {} of {}; --limit shows more.\n", largest_regions.size(),
                        format_count(match_count));
  }
  return {text, to_display_json(report_json)};
}

}  // namespace shunt::tidb
