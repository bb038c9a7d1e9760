#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace shunt::reindex {

using nlohmann::json;

// Selects a subset of the documents of `index`, and carries the estimates that size the requests.
struct DocumentQuery {
  std::string index;
  json query = {{"match_all", json::object()}};
  int shard = -1;  // The only shard to search, or -1 for all shards.
  json slice;
  std::vector<std::string> types;         // The mapping types to search; empty means all types.
  uint64_t estimated_count = UINT64_MAX;  // The estimated number of matching documents.
  uint64_t bytes_per_document = 1000;     // The estimated mean document size.
  uint64_t max_result_window = 10'000;    // The maximum number of hits in one response.
  bool includes_source = true;            // If false, hits have a key but no _source.
};
constexpr auto get_json_fields(std::type_identity<DocumentQuery>) {
  return std::tuple{JsonField{"index", &DocumentQuery::index},
                    JsonField{"query", &DocumentQuery::query},
                    JsonField{"shard", &DocumentQuery::shard},
                    JsonField{"slice", &DocumentQuery::slice},
                    JsonField{"types", &DocumentQuery::types},
                    JsonField{"expected", &DocumentQuery::estimated_count},
                    JsonField{"document_bytes", &DocumentQuery::bytes_per_document},
                    JsonField{"window", &DocumentQuery::max_result_window},
                    JsonField{"sources", &DocumentQuery::includes_source}};
}

}  // namespace shunt::reindex
