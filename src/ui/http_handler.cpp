#include "ui/http_handler.h"

#include "base/json.h"
#include "base/strings.h"
#include "base/units.h"
#include "job/engine/job_admin.h"
#include "ui/assets.h"
#include "ui/job_metrics.h"

namespace shunt::ui {
namespace {

using nlohmann::json;

constexpr int kMaxListedJobs = 100;

HttpServerResponse make_json_response(const json& value, int status_code = 200) {
  return {status_code, "application/json", to_display_json(value) + "\n"};
}

HttpServerResponse make_error_response(int status_code, const std::string& message) {
  return make_json_response({{"error", message}}, status_code);
}

// Compares `lhs` and `rhs` in a time that is independent of the index of the first differing byte.
bool is_equal_constant_time(std::string_view lhs, std::string_view rhs) {
  size_t difference = lhs.size() ^ rhs.size();
  for (size_t i = 0; i < std::min(lhs.size(), rhs.size()); ++i) {
    difference |= static_cast<unsigned char>(lhs[i] ^ rhs[i]);
  }
  return difference == 0;
}

// Returns an error response, or nullopt if `request` is authorized. A cross-origin page cannot read
// the token, and cannot send an Authorization header because CORS preflight requests are never
// granted.
std::optional<HttpServerResponse> check_authorization(const HttpServerRequest& request,
                                                      const HttpHandlerOptions& options) {
  if (is_equal_constant_time(request.authorization, "Bearer " + options.token)) return std::nullopt;
  if (request.is_cross_origin)
    return make_error_response(403, "cross-origin requests are not allowed");
  if (request.method == "GET" && options.is_loopback_server && request.has_loopback_host)
    return std::nullopt;
  return make_error_response(
      401, "missing or invalid token; send the token of `shunt ui` as Authorization: Bearer TOKEN");
}

// Returns the descriptions of the kMaxListedJobs newest jobs and all unfinished jobs, newest first.
json describe_recent_jobs(job::Journal& journal) {
  json descriptions = json::array();
  for (const job::JobRecord& job_record : journal.list_recent_jobs(kMaxListedJobs)) {
    descriptions.push_back(describe_job(journal, job_record));
  }
  std::reverse(descriptions.begin(), descriptions.end());
  return descriptions;
}

HttpServerResponse handle_control_request(const HttpServerRequest& request, job::Journal& journal,
                                          job::JobId job_id, std::string_view action) {
  job::JobLimitsUpdate update;
  try {
    for (const auto& [name, value] : request.query_parameters) update.set_limit(name, value);
  } catch (const PreconditionError& error) {
    return make_error_response(400, error.what());
  }
  if (update.empty() == (action == "set")) {
    return make_error_response(
        400,
        "/set requires at least one of the query parameters workers, rate and window; "
        "/pause and /resume accept none");
  }
  try {
    if (action == "pause") pause_job(journal, job_id);
    if (action == "resume") unpause_job(journal, job_id);
    if (action == "set") update_job_limits(journal, job_id, update);
  } catch (const PreconditionError& error) {
    return make_error_response(409, error.what());
  }
  return make_json_response(describe_job_in_detail(journal, journal.get_job(job_id)));
}

HttpServerResponse route_request(const HttpServerRequest& request, job::Journal& journal,
                                 const HttpHandlerOptions& options) {
  constexpr std::string_view kJobPathPrefix = "/api/jobs/";
  const bool is_get_request = request.method == "GET";
  if (is_get_request && request.path == "/api/jobs") {
    return make_json_response(
        {{"journal", options.journal_name}, {"jobs", describe_recent_jobs(journal)}});
  }
  if (is_get_request && request.path == "/metrics")
    return collect_job_metrics(journal, describe_recent_jobs(journal)).build_response();
  if (request.path.starts_with(kJobPathPrefix)) {
    const auto path_segments =
        split_string(std::string_view(request.path).substr(kJobPathPrefix.size()), '/');
    job::JobRecord job_record;
    try {
      job_record = journal.get_job(parse_integer(std::string(path_segments[0]), 1, INT32_MAX));
    } catch (const PreconditionError& error) {
      return make_error_response(404, error.what());
    }
    if (is_get_request && path_segments.size() == 1)
      return make_json_response(describe_job_in_detail(journal, job_record));
    if (path_segments.size() == 2 && is_in_word_list(path_segments[1], "pause resume set")) {
      return request.method == "POST"
                 ? handle_control_request(request, journal, job_record.id, path_segments[1])
                 : make_error_response(405, "method not allowed; this endpoint requires POST");
    }
  }
  return make_error_response(404, "no endpoint matches the request method and path");
}

}  // namespace

HttpServerResponse handle_request(const HttpServerRequest& request, job::Journal& journal,
                                  const HttpHandlerOptions& options) {
  if (auto asset_response = find_static_asset(request.path);
      asset_response && request.method == "GET")
    return *asset_response;
  if (auto error_response = check_authorization(request, options)) return *error_response;
  try {
    return route_request(request, journal, options);
  } catch (const Error& error) {
    return make_error_response(503, error.what());
  }
}

}  // namespace shunt::ui
