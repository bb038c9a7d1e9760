#include "tidb/pd_client.h"

#include <format>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "base/units.h"

namespace shunt::tidb {
namespace {

using nlohmann::json;

constexpr int kRegionsPerPage = 4096;

// Returns the field `name` of `object`, or `default_value` if it is missing or null, which is how
// PD encodes empty and zero values.
template <typename Value>
Value get_field(const json& object, const char* name, Value default_value = {}) {
  auto it = object.find(name);
  return it == object.end() || it->is_null() ? std::move(default_value) : it->get<Value>();
}

template <typename Parser>
auto translate_json_errors(const PdClient& pd_client, Parser parse_response) {
  try {
    return parse_response();
  } catch (const json::exception& error) {
    throw NonRetryableError("{} did not return a valid PD response; check --pd: {}",
                            pd_client.get_address(), error.what());
  }
}

Store parse_store(const json& entry) {
  const json& metadata = entry.at("store");
  const auto status = get_field<json>(entry, "status");
  Store store{metadata.at("id"),
              get_field<std::string>(metadata, "address"),
              get_field<std::string>(metadata, "state_name"),
              get_field<std::string>(metadata, "version"),
              get_field<std::string>(status, "start_ts"),
              {},
              get_field<uint64_t>(status, "leader_count"),
              get_field<uint64_t>(status, "region_count"),
              get_field(status, "leader_weight", 1.0),
              get_field(status, "region_weight", 1.0)};
  for (const json& label : get_field<json>(metadata, "labels"))
    store.labels[label.at("key")] = get_field<std::string>(label, "value");
  auto get_byte_count = [&](const char* name) {
    return static_cast<double>(parse_size(get_field<std::string>(status, name, "0")));
  };
  if (get_byte_count("capacity") > 0)
    store.disk_usage_ratio = 1 - get_byte_count("available") / get_byte_count("capacity");
  return store;
}

Region parse_region(const json& entry) {
  auto get_store_ids = [&](const char* field_name) {
    std::vector<uint64_t> store_ids;
    for (const json& peer : get_field<json>(entry, field_name))
      store_ids.push_back(get_field(peer, "peer", peer).at("store_id"));
    return store_ids;
  };
  // For a region without a leader, recent PD versions return a `leader` object that has no
  // `store_id`.
  const auto leader_store_id = get_field<uint64_t>(get_field<json>(entry, "leader"), "store_id");
  return {entry.at("id"),
          get_store_ids("peers"),
          leader_store_id == 0 ? std::nullopt : std::optional(leader_store_id),
          get_store_ids("down_peers"),
          get_store_ids("pending_peers"),
          get_field<uint64_t>(entry, "approximate_size"),
          get_field<uint64_t>(entry, "approximate_keys")};
}

Url normalize_pd_url(Url url) {
  if (url.scheme != "http" && url.scheme != "https")
    throw PreconditionError(
        "the PD URL has the unsupported scheme '{}'; expected http:// or https://", url.scheme);
  if (url.port == 0) url.port = 2379;
  return url;
}

}  // namespace

PdClient::PdClient(Url url, TlsOptions tls_options)
    : client_(normalize_pd_url(std::move(url)), std::move(tls_options)) {}

std::string PdClient::send_get_request(const std::string& path) const {
  HttpResponse response = client_.send_request({.target = "/pd/api/v1" + path,
                                                .timeout = std::chrono::minutes(2),
                                                .is_idempotent = true,
                                                .method = "GET",
                                                .max_response_bytes = kGiB});
  if (response.status_code == 404 && path.starts_with("/region/id/")) return "null";
  if (response.status_code == 200) return std::move(response.body);
  throw NonRetryableError("PD {}: GET {} failed with HTTP status {}: {}", get_address(), path,
                          response.status_code, trim_whitespace(response.body).substr(0, 200));
}

std::vector<Store> PdClient::fetch_stores() const {
  return translate_json_errors(*this, [&] {
    const json response = json::parse(send_get_request("/stores?state=0&state=1&state=2"));
    std::vector<Store> stores;
    for (const json& entry : response.at("stores")) stores.push_back(parse_store(entry));
    std::ranges::stable_sort(stores, {}, &Store::address);
    return stores;
  });
}

PdSettings PdClient::fetch_settings() const {
  return translate_json_errors(*this, [&] {
    const json config = json::parse(send_get_request("/config"));
    const json& replication = config.at("replication");
    const json& schedule = config.at("schedule");
    const auto strict_match_value = get_field<json>(replication, "strictly-match-label");
    const auto label_property = get_field<json>(config, "label-property");
    PdSettings settings{{},
                        strict_match_value == "true" || strict_match_value == true,
                        get_field<double>(schedule, "high-space-ratio"),
                        get_field<double>(schedule, "low-space-ratio"),
                        get_field<uint64_t>(replication, "max-replicas"),
                        label_property.empty() ? "" : label_property.dump()};
    const auto labels = get_field<std::string>(replication, "location-labels");
    for (std::string_view label : split_string(labels, ',')) {
      if (!label.empty()) settings.location_labels.emplace_back(label);
    }
    for (const json& scheduler : get_field<json>(schedule, "schedulers-v2")) {
      settings.has_evict_leader_scheduler |=
          get_field<std::string>(scheduler, "type").contains("evict-leader") &&
          !get_field<bool>(scheduler, "disable");
    }
    return settings;
  });
}

std::optional<Region> PdClient::fetch_region(uint64_t id) const {
  return translate_json_errors(*this, [&] {
    const json response = json::parse(send_get_request(std::format("/region/id/{}", id)));
    return get_field<uint64_t>(response, "id") == 0 ? std::nullopt
                                                    : std::optional(parse_region(response));
  });
}

std::string PdClient::read_regions(const std::string& path, const RegionCallback& callback) const {
  return translate_json_errors(*this, [&] {
    std::string end_key;
    // The parser callback discards each region after processing it, to limit memory usage.
    const json remaining_json = json::parse(
        send_get_request(path), [&](int depth, json::parse_event_t event, json& region_json) {
          if (depth != 2 || event != json::parse_event_t::object_end) return true;
          end_key = get_field<std::string>(region_json, "end_key");
          callback(parse_region(region_json));
          return false;
        });
    return remaining_json.at("count") == 0 ? "" : end_key;
  });
}

void PdClient::visit_largest_regions(size_t max_count, const RegionCallback& callback) const {
  read_regions(std::format("/regions/size?limit={}", max_count), callback);
}

void PdClient::visit_store_regions(uint64_t store_id, const RegionCallback& callback) const {
  read_regions(std::format("/regions/store/{}", store_id), callback);
}

void PdClient::visit_all_regions(const RegionCallback& callback) const {
  for (std::string page_start_key;;) {
    const std::string page_end_key =
        from_hex(read_regions(std::format("/regions/key?key={}&limit={}",
                                          percent_encode(page_start_key), kRegionsPerPage),
                              callback));
    if (page_end_key.empty()) return;
    if (page_end_key <= page_start_key)
      throw NonRetryableError("PD {} returned regions that are not in key order", get_address());
    page_start_key = page_end_key;
  }
}

}  // namespace shunt::tidb
