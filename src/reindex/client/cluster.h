#pragma once

#include <functional>
#include <optional>
#include <set>

#include "base/http_client.h"
#include "base/json.h"
#include "base/parallel.h"
#include "base/retry.h"
#include "base/wait.h"
#include "reindex/client/sigv4.h"
#include "reindex/model/version.h"

namespace shunt::reindex {

using nlohmann::json;

struct ApiRequest {
  std::string method;
  std::string path;  // The percent-encoded path, including the query string.
  std::string_view body;
  std::stop_token stop_token;
  bool is_idempotent = true;
  size_t max_response_bytes = SIZE_MAX;
};

// A client for an Elasticsearch or OpenSearch cluster. Thread-safe.
class Cluster {
 public:
  // Queries the cluster's product, version and UUID. `role` ("source" or "destination") identifies
  // the cluster in error messages.
  Cluster(std::string role, Endpoint endpoint);

  // Sends `request` once. Throws RetryableError if no response arrives.
  HttpResponse send_request(const ApiRequest& request) const;
  // Sends `request`, and retries with backoff while the cluster is unreachable or overloaded. Calls
  // `on_overload` for each retryable HTTP status. Throws RetryableError after the last attempt.
  HttpResponse send_with_retries(const ApiRequest& request,
                                 const std::function<void()>& on_overload = {}) const;
  // Throws the exception for the error `response`: RetryableError for status 429 or 5xx,
  // PreconditionError for 401 or 403, and NonRetryableError otherwise.
  [[noreturn]] void throw_response_error(const ApiRequest& request,
                                         const HttpResponse& response) const;

  // Sends a request with retries and returns the parsed response body. Returns null for a status in
  // `ignored_statuses`, and calls throw_response_error() for any other error status.
  json request_json(const std::string& method, const std::string& path, const json& body = nullptr,
                    const std::set<long>& ignored_statuses = {}) const;
  // Throws RetryableError if `response` reports a timeout or a shard of `index` that did not
  // succeed.
  void require_all_shards(const json& response, std::string_view index) const;

  const Version& get_version() const { return version_; }
  // Returns the name for error messages, such as "the source host:port".
  const std::string& get_name() const { return name_; }
  std::string get_address() const;
  bool is_same_cluster(const Cluster& other) const;

 private:
  std::string name_;
  Endpoint endpoint_;
  HttpClient http_client_;
  Version version_;
  std::string uuid_;
};

constexpr bool is_retryable_status(long status) {
  return status == 429 || (status >= 502 && status <= 504);
}

// The delay between attempts of a request to a cluster.
constexpr Backoff kRequestBackoff{milliseconds(50), milliseconds(4000)};

// Formats a server `error` as "type: reason", followed by its causes. Versions before 2.0 report an
// error as a plain string.
std::string format_error(const json& error);

// Returns the percent-encoded request path "/name".
inline std::string build_path(std::string_view name) { return "/" + percent_encode(name); }
// Returns request paths of the form "/a,b,c" that together list all `names`. Each path is short
// enough for the server's limit on the length of the request line.
std::vector<std::string> build_batched_paths(const std::vector<std::string>& names);

// Returns the element of `value` at the JSON pointer `pointer`, or null if there is none. The
// result is valid for the lifetime of `value`.
const json& get_or_null(const json& value, std::string_view pointer);
// Converts `value` to text: a string without quotes, null as "", and any other value as JSON.
std::string to_plain_string(const json& value);

// Limits the concurrent metadata requests to a cluster.
constexpr ParallelOptions kRequestParallelism{.max_threads = 8, .stop_on_error = true};

}  // namespace shunt::reindex
