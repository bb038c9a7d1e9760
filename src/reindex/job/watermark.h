#pragma once

#include "reindex/job/reindex_context.h"

namespace shunt::reindex {

// The index statistics of a job's sources.
struct IndexStats {
  // A hash that changes with each write and whenever an index is added or removed. It is empty if
  // the account may not read the statistics.
  std::string fingerprint;
  std::map<std::string, uint64_t> store_bytes;         // The size on disk, by source name.
  std::map<std::string, uint64_t> bytes_per_document;  // The mean document size, by source name.
};
IndexStats read_index_stats(const Cluster& cluster, const std::vector<Source>& sources);

// Refreshes `sources`, which makes all acknowledged writes visible to searches.
void refresh_sources(const Cluster& cluster, const std::vector<Source>& sources);

// Returns a watermark by source name: a lower bound on Options::timestamp_field for all future
// writes. A source without any value in that field has no entry.
std::map<std::string, json> read_watermarks(const ReindexContext& context,
                                            const std::vector<Source>& sources);

// Returns the query for the documents of `source` whose timestamp is at or above `watermark`.
DocumentQuery build_catch_up_query(const ReindexContext& context, const Source& source,
                                   const json& watermark);

}  // namespace shunt::reindex
