#include "reindex/client/cluster.h"

#include <atomic>
#include <format>

#include "base/parallel.h"
#include "base/strings.h"

namespace shunt::reindex {

Cluster::Cluster(std::string role, Endpoint endpoint)
    : endpoint_(std::move(endpoint)), http_client_(endpoint_.url, endpoint_.tls_options) {
  name_ = std::format("the {} {}", std::move(role), get_address());
  const json root_response = request_json("GET", "/", nullptr, {404});
  const std::string version_number = to_plain_string(get_or_null(root_response, "/version/number"));
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): four digits cannot overflow.
  if (std::sscanf(version_number.c_str(), "%4d.%4d", &version_.major, &version_.minor) != 2) {
    throw PreconditionError(
        "{} did not report an Elasticsearch or OpenSearch version for GET /; check the URL", name_);
  }
  // In compatibility mode, OpenSearch reports version 7.10.2 and omits the distribution field.
  version_.is_opensearch =
      get_or_null(root_response, "/version/distribution") == "opensearch" ||
      to_plain_string(get_or_null(root_response, "/tagline")).contains("OpenSearch");
  uuid_ = to_plain_string(get_or_null(root_response, "/cluster_uuid"));
}

std::string Cluster::get_address() const {
  std::string_view path_prefix = endpoint_.url.path;
  if (path_prefix.ends_with('/')) path_prefix.remove_suffix(1);
  return endpoint_.url.get_address().append(path_prefix);
}

bool Cluster::is_same_cluster(const Cluster& other) const {
  if (!uuid_.empty() && uuid_ != "_na_") return uuid_ == other.uuid_;
  const json other_nodes = other.request_json("GET", "/_nodes/http").at("nodes");
  return other_nodes.contains(request_json("GET", "/_nodes/http").at("nodes").begin().key());
}

HttpResponse Cluster::send_request(const ApiRequest& request) const {
  const std::string host = endpoint_.url.get_address();
  HttpRequest http_request{.target = get_address().substr(host.size()) + request.path,
                           .body = request.body,
                           .timeout = std::chrono::minutes(5),
                           .stop_token = request.stop_token,
                           .is_idempotent = request.is_idempotent,
                           .method = request.method,
                           .headers = {},
                           .max_response_bytes = request.max_response_bytes};
  if (endpoint_.aws_credentials) {
    bool is_default_port = endpoint_.url.port == (endpoint_.url.scheme == "https" ? 443 : 80);
    http_request.headers = sign_request(*endpoint_.aws_credentials,
                                        is_default_port ? host.substr(0, host.rfind(':')) : host,
                                        http_request, std::time(nullptr));
  } else if (!endpoint_.api_key.empty()) {
    http_request.headers.push_back("Authorization: ApiKey " + endpoint_.api_key);
  }
  http_request.headers.emplace_back(request.path.starts_with("/_bulk")
                                        ? "Content-Type: application/x-ndjson"
                                        : "Content-Type: application/json");
  return http_client_.send_request(http_request);
}

HttpResponse Cluster::send_with_retries(const ApiRequest& request,
                                        const std::function<void()>& on_overload) const {
  auto classify_error = [&](const RetryableError& error, int /*failure_count*/) {
    return request.is_idempotent && !is_instance<ResponseTooLargeError>(error)
               ? RetryDecision::kRetry
               : RetryDecision::kRethrow;
  };
  HttpResponse response;
  call_with_retries({.max_attempts = 8,
                     .backoff = kRequestBackoff,
                     .stop_token = request.stop_token,
                     .on_error = classify_error},
                    [&] {
                      response = send_request(request);
                      if (!is_retryable_status(response.status_code)) return;
                      if (on_overload) on_overload();
                      throw_response_error(request, response);
                    });
  return response;
}

void Cluster::throw_response_error(const ApiRequest& request, const HttpResponse& response) const {
  const json body = json::parse(response.body, nullptr, false);
  const std::string error_message =
      std::format("{} returned HTTP {} for {} {:.200}: {:.600}", name_, response.status_code,
                  request.method, split_string(request.path, '?').front(),
                  body.contains("error") ? format_error(body["error"])
                                         : std::string(trim_whitespace(response.body)));
  if (response.status_code == 429 || response.status_code >= 500)
    throw RetryableError("{}", error_message);
  if (response.status_code == 401 || response.status_code == 403)
    throw PreconditionError("{}", error_message);
  throw NonRetryableError("{}", error_message);
}

json Cluster::request_json(const std::string& method, const std::string& path, const json& body,
                           const std::set<long>& ignored_statuses) const {
  const std::string request_body = body.is_null() ? "" : body.dump();
  const ApiRequest request{method, path, request_body};
  HttpResponse response = send_with_retries(request);
  if (ignored_statuses.contains(response.status_code)) return nullptr;
  if (response.status_code >= 300) throw_response_error(request, response);
  json response_json = json::parse(response.body, nullptr, false);
  if (response_json.is_discarded()) {
    throw NonRetryableError("{} returned invalid JSON for {} {}", name_, method, path);
  }
  return response_json;
}

void Cluster::require_all_shards(const json& response, std::string_view index) const {
  const json& shard_summary = get_or_null(response, "/_shards");
  if (get_or_null(response, "/timed_out") != true && get_or_null(shard_summary, "/failed") <= 0 &&
      get_or_null(shard_summary, "/successful") >= get_or_null(shard_summary, "/total")) {
    return;
  }
  throw RetryableError("{} returned partial shard results for {}: {}", name_, index,
                       format_error(get_or_null(shard_summary, "/failures/0/reason")));
}

std::string format_error(const json& error) {
  if (!error.is_object()) return error.is_null() ? "no reason given" : to_plain_string(error);
  std::string description = to_plain_string(get_or_null(error, "/type")) + ": " +
                            to_plain_string(get_or_null(error, "/reason"));
  for (const char* pointer : {"/caused_by", "/failed_shards/0/reason"}) {
    if (const json& cause = get_or_null(error, pointer); !cause.is_null()) {
      return description + "; " + format_error(cause);
    }
  }
  return description;
}

std::vector<std::string> build_batched_paths(const std::vector<std::string>& names) {
  constexpr size_t kPathLengthThreshold = 3000;
  std::vector<std::string> paths;
  for (const std::string& name : names) {
    if (paths.empty() || paths.back().size() > kPathLengthThreshold) {
      paths.push_back(build_path(name));
    } else {
      paths.back() += "," + percent_encode(name);
    }
  }
  return paths;
}

const json& get_or_null(const json& value, std::string_view pointer) {
  static const json kNull;
  const json::json_pointer parsed_pointer{std::string(pointer)};
  return value.contains(parsed_pointer) ? value[parsed_pointer] : kNull;
}

std::string to_plain_string(const json& value) {
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
}

}  // namespace shunt::reindex
