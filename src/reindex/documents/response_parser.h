#pragma once

#include <nlohmann/json.hpp>

#include "reindex/model/document.h"

// Parsers for search, multi-get and bulk responses. Each throws RetryableError if `response_body`
// is malformed.
namespace shunt::reindex {

struct SearchResponse {
  Page page;
  uint64_t total_hits = 0;
  std::string scroll_id;
  nlohmann::json shard_status;  // The response's `timed_out` and `_shards` fields.
};
SearchResponse parse_search_response(std::string response_body);

// Returns one Document for each requested key. Its `source_json` is empty if it was not found.
Page parse_multi_get_response(std::string response_body);

struct BulkItemResponse {
  int status = 0;
  std::string error_message;  // Empty if the response item has no `error` field.
};
std::vector<BulkItemResponse> parse_bulk_response(std::string response_body);

}  // namespace shunt::reindex
