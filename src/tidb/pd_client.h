#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/http_client.h"

namespace shunt::tidb {

struct Store {
  uint64_t id = 0;
  std::string address;
  std::string state;  // The state name that PD reports, such as "Up".
  std::string version;
  std::string start_time;
  std::map<std::string, std::string> labels;
  uint64_t leader_count = 0;
  uint64_t region_count = 0;
  double leader_weight = 1;
  double region_weight = 1;
  std::optional<double> disk_usage_ratio;  // The fraction of the disk capacity in use, if known.
};

struct PdSettings {
  std::vector<std::string> location_labels;
  bool strictly_match_label = false;
  double high_space_ratio = 0;
  double low_space_ratio = 0;
  uint64_t max_replicas = 0;
  std::string label_property;  // The `label-property` setting as JSON, or empty if it is not set.
  bool has_evict_leader_scheduler = false;
};

// A TiKV region. Each peer is identified by the id of its store.
struct Region {
  uint64_t id = 0;
  std::vector<uint64_t> peer_store_ids;
  std::optional<uint64_t> leader_store_id;
  std::vector<uint64_t> down_store_ids;
  std::vector<uint64_t> pending_store_ids;
  uint64_t size_mib = 0;
  uint64_t key_count = 0;
};

// A read-only client for TiDB's Placement Driver (PD). Its methods throw RetryableError,
// NonRetryableError or PreconditionError.
class PdClient {
 public:
  using RegionCallback = std::function<void(Region)>;

  PdClient(Url url, TlsOptions tls_options);

  std::string get_address() const { return client_.get_url().get_address(); }

  // Returns the stores in all states, sorted by address.
  std::vector<Store> fetch_stores() const;
  PdSettings fetch_settings() const;

  std::optional<Region> fetch_region(uint64_t id) const;
  void visit_largest_regions(size_t max_count, const RegionCallback& callback) const;
  void visit_store_regions(uint64_t store_id, const RegionCallback& callback) const;
  // Calls `callback` for every region. Fetches one page at a time, because the region list of a
  // large cluster can be several gigabytes.
  void visit_all_regions(const RegionCallback& callback) const;

 private:
  // Returns the response body for the API `path`, or "null" if the requested region does not exist.
  std::string send_get_request(const std::string& path) const;
  // Calls `callback` for each region in the response for `path`. Returns the last region's end key.
  std::string read_regions(const std::string& path, const RegionCallback& callback) const;

  HttpClient client_;
};

}  // namespace shunt::tidb
