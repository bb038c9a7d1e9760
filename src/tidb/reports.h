#pragma once

#include "job/engine/job.h"
#include "tidb/pd_client.h"

namespace shunt::tidb {

// Returns a report of PD's settings, the stores and their skew. If `store_id_filter` is set,
// reports only that store and omits the skew; throws PreconditionError if it does not exist.
job::JobReport build_stores_report(const PdClient& pd_client,
                                   std::optional<uint64_t> store_id_filter);

// Selects the regions that satisfy all of the conditions that are set. The report contains the
// `max_count` largest of them.
struct RegionFilter {
  std::optional<uint64_t> region_id;
  std::optional<uint64_t> store_id;
  std::optional<size_t> peer_count;
  bool is_leaderless = false;
  size_t max_count = 5;
};

job::JobReport build_regions_report(const PdClient& pd_client, const RegionFilter& filter);

}  // namespace shunt::tidb
