#include "reindex/documents/document_reader.h"

#include <algorithm>
#include <format>

#include "base/strings.h"

namespace shunt::reindex {
namespace {

constexpr const char* kScrollKeepAlive = "10m";
constexpr size_t kMaxResponseBytes = 3 * RequestSizeController::kMaxRequestBytes;
constexpr uint64_t kHitOverheadBytes = 100;

// A response with a single document has no size limit, because the request cannot be split further.
size_t get_max_response_bytes(uint64_t document_count) {
  return document_count > 1 ? kMaxResponseBytes : SIZE_MAX;
}

std::string build_multi_get_path(const Version& version) {
  if (version.is_at_least(9, 2)) return "/_mget?_source_exclude_vectors=false";
  // The primary shard is preferred because a replica may not yet have the document that has just
  // caused a version conflict.
  return version.is_opensearch || !version.is_at_least(6) ? "/_mget?preference=_primary" : "/_mget";
}

}  // namespace

// Requests for documents must not use filter_path, because the server would then reserialize each
// _source and change number literals such as 1.10 to 1.1.
std::string build_search_path(const DocumentQuery& document_query, const Version& version) {
  std::string path = build_path(document_query.index);
  if (!document_query.types.empty())
    path += "/" + join_strings(document_query.types, ",", percent_encode);
  path += "/_search?";
  if (document_query.shard >= 0)
    path += std::format("preference=_shards%3A{}&", document_query.shard);
  if (version.is_at_least(6, 3)) path += "allow_partial_search_results=false&";
  return path;
}

DocumentQuery add_query_clauses(DocumentQuery document_query, json must_clauses,
                                json must_not_clauses) {
  if (must_clauses.empty() && must_not_clauses.empty()) return document_query;
  if (must_clauses.empty() || !document_query.query.contains("match_all"))
    must_clauses.push_back(document_query.query);
  document_query.query = {
      {"bool", {{"must", std::move(must_clauses)}, {"must_not", std::move(must_not_clauses)}}}};
  return document_query;
}

json run_aggregations(const Cluster& cluster, const DocumentQuery& document_query,
                      const json& aggregations) {
  json body = {{"query", document_query.query}};
  if (!aggregations.empty()) body["aggs"] = aggregations;
  if (cluster.get_version().is_at_least(7)) body["track_total_hits"] = true;
  json response = cluster.request_json(
      "POST", build_search_path(document_query, cluster.get_version()) + "size=0", body);
  cluster.require_all_shards(response, document_query.index);
  return response;
}

uint64_t get_total_hits(const json& response) {
  const json& total_hits = response.at("hits").at("total");
  return total_hits.is_object() ? total_hits.at("value") : total_hits;
}

uint64_t count_documents(const Cluster& cluster, const DocumentQuery& document_query) {
  return get_total_hits(run_aggregations(cluster, document_query, nullptr));
}

// Owns a server-side scroll context, and clears it on destruction.
class DocumentReader::Scroll {
 public:
  explicit Scroll(const Cluster& cluster) : cluster_(cluster) {}
  Scroll(const Scroll&) = delete;
  Scroll& operator=(const Scroll&) = delete;

  ~Scroll() {
    if (scroll_id_.empty()) return;
    try {
      request_body_ = uses_plain_id_body() ? scroll_id_ : json{{"scroll_id", {scroll_id_}}}.dump();
      cluster_.send_request({"DELETE", "/_search/scroll", request_body_});
    } catch (const Error&) {
      // The error is ignored because the scroll context expires after kScrollKeepAlive.
    }
  }

  void update_id(const SearchResponse& response) {
    if (!response.scroll_id.empty()) scroll_id_ = response.scroll_id;
  }

  // Returns the request for the next page. It advances the scroll, so it is not idempotent and must
  // not be resent if its response is lost.
  ApiRequest build_next_request(const std::stop_token& stop_token) {
    request_body_ = uses_plain_id_body() ? scroll_id_ : json{{"scroll_id", scroll_id_}}.dump();
    return {"POST", std::format("/_search/scroll?scroll={}", kScrollKeepAlive), request_body_,
            stop_token, false};
  }

 private:
  bool uses_plain_id_body() const { return !cluster_.get_version().is_at_least(2); }

  const Cluster& cluster_;
  std::string scroll_id_;
  std::string request_body_;
};

uint64_t DocumentReader::read_documents(const DocumentQuery& document_query,
                                        const std::stop_token& stop_token,
                                        const std::function<void(Page&)>& visitor) {
  uint64_t page_size = 0;
  json body = build_search_body(document_query);
  if (cluster_.get_version().is_at_least(2, 1)) body["sort"] = {"_doc"};
  if (document_query.slice.is_null() &&
      document_query.estimated_count <= get_page_size(document_query)) {
    SearchResponse single_response = fetch_first_page(
        document_query, document_query.estimated_count, body, false, stop_token, page_size);
    if (single_response.page.documents.size() == single_response.total_hits) {
      visitor(single_response.page);
      return single_response.total_hits;
    }
  }

  if (!document_query.slice.is_null()) body["slice"] = document_query.slice;
  Scroll scroll(cluster_);
  SearchResponse response =
      fetch_first_page(document_query, UINT64_MAX, body, true, stop_token, page_size);
  const uint64_t total_hits = response.total_hits;
  uint64_t visited_count = 0;
  // With search_type=scan (before 2.1), the first response has no hits.
  for (bool is_first_page = true; is_first_page || !response.page.documents.empty();
       is_first_page = false) {
    scroll.update_id(response);
    visited_count += response.page.documents.size();
    visitor(response.page);
    if (visited_count >= total_hits) break;
    response = {};
    response = fetch_page(document_query, scroll.build_next_request(stop_token), page_size);
  }
  if (visited_count == total_hits) return total_hits;
  throw RetryableError("{} reported {} hits but returned {} documents for index {}",
                       cluster_.get_name(), total_hits, visited_count, document_query.index);
}

Page DocumentReader::sample_documents(DocumentQuery document_query, uint64_t max_count) {
  json function_score = {{"query", document_query.query}, {"random_score", json::object()}};
  function_score["boost_mode"] = "replace";
  document_query.query = {{"function_score", function_score}};
  return read_first_documents(document_query, max_count);
}

Page DocumentReader::read_first_documents(const DocumentQuery& document_query, uint64_t max_count) {
  uint64_t page_size = 0;
  return fetch_first_page(document_query, max_count, build_search_body(document_query), false, {},
                          page_size)
      .page;
}

void DocumentReader::get_documents(const std::vector<const DocumentKey*>& keys,
                                   std::string_view index, uint64_t bytes_per_document,
                                   const std::stop_token& stop_token,
                                   const std::function<void(size_t, const Page&)>& visitor) {
  size_t batch_size = std::clamp<size_t>(
      size_controller_.get_request_bytes() / (bytes_per_document + kHitOverheadBytes), 1, 5000);
  for (size_t batch_start = 0; batch_start < keys.size();) {
    const size_t key_count = std::min(batch_size, keys.size() - batch_start);
    std::string body = R"({"docs":[)";
    for (size_t i = batch_start; i < batch_start + key_count; ++i) {
      append_key_fields(body += i == batch_start ? "{" : ",{", *keys[i], index);
      body += '}';
    }
    body += "]}";
    const ApiRequest request{"POST", build_multi_get_path(cluster_.get_version()),
                             body,   stop_token,
                             true,   get_max_response_bytes(key_count)};
    HttpResponse response;
    try {
      response = send_timed_request(request);
    } catch (const ResponseTooLargeError&) {
      response.status_code = 413;
    }
    if (response.status_code == 413 && key_count > 1) {
      batch_size = key_count / 2;
      continue;
    }
    if (response.status_code != 200) cluster_.throw_response_error(request, response);
    Page page = parse_multi_get_response(std::move(response.body));
    if (page.documents.size() != key_count) {
      throw RetryableError("{} returned {} of {} documents for a multi-get request on index {}",
                           cluster_.get_name(), page.documents.size(), key_count, index);
    }
    visitor(batch_start, page);
    batch_start += key_count;
  }
}

json DocumentReader::build_search_body(const DocumentQuery& document_query) const {
  const Version& version = cluster_.get_version();
  json body = {{"query", document_query.query}, {"_source", document_query.includes_source}};
  if (!version.is_at_least(2)) body["fields"] = {"_routing", "_parent"};
  if (version.is_at_least(7)) body["track_total_hits"] = true;
  if (version.is_at_least(9, 2) && document_query.includes_source)
    body["_source"] = {{"exclude_vectors", false}};
  return body;
}

SearchResponse DocumentReader::fetch_first_page(const DocumentQuery& document_query,
                                                uint64_t max_count, const json& body,
                                                bool opens_scroll,
                                                const std::stop_token& stop_token,
                                                uint64_t& page_size) {
  std::string path = build_search_path(document_query, cluster_.get_version());
  if (opens_scroll) path += std::format("scroll={}&", kScrollKeepAlive);
  if (opens_scroll && !cluster_.get_version().is_at_least(2, 1)) path += "search_type=scan&";
  const std::string request_body = body.dump();
  while (true) {
    page_size = std::min(get_page_size(document_query), max_count);
    try {
      return fetch_page(
          document_query,
          {"POST", std::format("{}size={}", path, page_size), request_body, stop_token}, page_size);
    } catch (const ResponseTooLargeError&) {
      // fetch_page() has increased the hit size estimate, so the retry uses a smaller `page_size`.
    }
  }
}

SearchResponse DocumentReader::fetch_page(const DocumentQuery& document_query, ApiRequest request,
                                          uint64_t page_size) {
  auto record_hit_size = [&](uint64_t hit_bytes) {
    std::lock_guard lock(mutex_);
    if (document_query.includes_source)
      max_hit_bytes_by_index_[document_query.index] =
          std::max(max_hit_bytes_by_index_[document_query.index], hit_bytes);
  };
  request.max_response_bytes =
      document_query.includes_source ? get_max_response_bytes(page_size) : SIZE_MAX;
  HttpResponse http_response;
  try {
    http_response = send_timed_request(request);
  } catch (const ResponseTooLargeError&) {
    record_hit_size(2 * kMaxResponseBytes / page_size);
    throw;
  }
  if (http_response.status_code == 404 && !request.is_idempotent) {
    throw RetryableError("the scroll context expired for index {} on {}", document_query.index,
                         cluster_.get_name());
  }
  if (http_response.status_code == 404)
    throw IndexNotFoundError("{} has no index {}", cluster_.get_name(), document_query.index);
  if (http_response.status_code != 200) cluster_.throw_response_error(request, http_response);
  const size_t response_bytes = http_response.body.size();
  SearchResponse response = parse_search_response(std::move(http_response.body));
  // A scan does not query exhausted shards again, so a scroll response can report fewer successful
  // shards than the total. Unless a shard failed, only the hit count validates such a response.
  if (request.is_idempotent || get_or_null(response.shard_status, "/_shards/failed") != 0) {
    cluster_.require_all_shards(response.shard_status, document_query.index);
  }
  const auto& documents = response.page.documents;
  if (documents.size() > 1) record_hit_size(response_bytes / documents.size());
  auto sourceless_hit = std::ranges::find(documents, "", &Document::source_json);
  if (document_query.includes_source && sourceless_hit != documents.end()) {
    throw NonRetryableError("{} returned no _source for document {} of index {}",
                            cluster_.get_name(), sourceless_hit->source_key.id,
                            document_query.index);
  }
  return response;
}

HttpResponse DocumentReader::send_timed_request(const ApiRequest& request) {
  auto start_time = Clock::now();
  HttpResponse response =
      cluster_.send_with_retries(request, [this] { size_controller_.record_overload(); });
  size_controller_.record_response(Clock::now() - start_time);
  return response;
}

uint64_t DocumentReader::get_page_size(const DocumentQuery& document_query) {
  std::lock_guard lock(mutex_);
  auto it = max_hit_bytes_by_index_.find(document_query.index);
  uint64_t hit_bytes = !document_query.includes_source ? kHitOverheadBytes
                       : it != max_hit_bytes_by_index_.end()
                           ? it->second
                           : document_query.bytes_per_document + kHitOverheadBytes;
  return std::clamp<uint64_t>(size_controller_.get_request_bytes() / hit_bytes, 1,
                              document_query.max_result_window);
}

}  // namespace shunt::reindex
