#pragma once

#include <map>

#include "base/json.h"
#include "reindex/client/cluster.h"
#include "reindex/documents/request_size_controller.h"
#include "reindex/documents/response_parser.h"
#include "reindex/model/document_query.h"

namespace shunt::reindex {

// Returns the search path for `document_query`. It ends in '?' or '&', so that the caller can
// append a parameter directly.
std::string build_search_path(const DocumentQuery& document_query, const Version& version);
// Returns `document_query` restricted to the documents that match all `must_clauses` and none of
// the `must_not_clauses`.
DocumentQuery add_query_clauses(DocumentQuery document_query, json must_clauses,
                                json must_not_clauses = json::array());
// Runs a search with size=0 and `aggregations`, and returns the response. Throws RetryableError
// unless all shards succeeded.
json run_aggregations(const Cluster& cluster, const DocumentQuery& document_query,
                      const json& aggregations);
uint64_t get_total_hits(const json& response);
uint64_t count_documents(const Cluster& cluster, const DocumentQuery& document_query);

class IndexNotFoundError : public NonRetryableError {
  using NonRetryableError::NonRetryableError;
};

// Reads documents with their _source bytes unchanged, in responses of bounded size. Thread-safe.
class DocumentReader {
 public:
  explicit DocumentReader(const Cluster& cluster) : cluster_(cluster) {}

  // Calls `visitor` for each page of one snapshot of `document_query`, and returns the total hit
  // count. Throws RetryableError if the number of visited documents differs from that count. After
  // a RetryableError, the caller must restart the read from the beginning.
  uint64_t read_documents(const DocumentQuery& document_query, const std::stop_token& stop_token,
                          const std::function<void(Page&)>& visitor);
  // Returns up to `max_count` matching documents in unspecified order.
  Page read_first_documents(const DocumentQuery& document_query, uint64_t max_count);
  // Returns up to `max_count` randomly selected matching documents.
  Page sample_documents(DocumentQuery document_query, uint64_t max_count);
  // Gets one Document for each of `keys` from `index` in real time, so no refresh is required.
  // Calls `visitor` for each batch, with the position of the batch's first document in `keys`.
  void get_documents(const std::vector<const DocumentKey*>& keys, std::string_view index,
                     uint64_t bytes_per_document, const std::stop_token& stop_token,
                     const std::function<void(size_t, const Page&)>& visitor);

  RequestSizeController& get_size_controller() { return size_controller_; }
  const Cluster& get_cluster() const { return cluster_; }

 private:
  class Scroll;

  json build_search_body(const DocumentQuery& document_query) const;
  SearchResponse fetch_first_page(const DocumentQuery& document_query, uint64_t max_count,
                                  const json& body, bool opens_scroll,
                                  const std::stop_token& stop_token, uint64_t& page_size);
  SearchResponse fetch_page(const DocumentQuery& document_query, ApiRequest request,
                            uint64_t page_size);
  HttpResponse send_timed_request(const ApiRequest& request);
  uint64_t get_page_size(const DocumentQuery& document_query);

  const Cluster& cluster_;
  RequestSizeController size_controller_;
  std::mutex mutex_;
  // The largest mean hit size of any page read so far, by index name.
  std::map<std::string, uint64_t> max_hit_bytes_by_index_;
};

}  // namespace shunt::reindex
