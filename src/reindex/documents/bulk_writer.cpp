#include "reindex/documents/bulk_writer.h"

#include <format>
#include <ranges>

#include "base/strings.h"

namespace shunt::reindex {
namespace {

void append_bulk_item(std::string& body, const BulkItem& bulk_item, const Version& version) {
  using Kind = BulkItem::Kind;
  body += bulk_item.kind == Kind::kCreate    ? R"({"create":{)"
          : bulk_item.kind == Kind::kReplace ? R"({"index":{)"
                                             : R"({"delete":{)";
  append_key_fields(
      body, *bulk_item.key,
      bulk_item.index_override.empty() ? bulk_item.key->index : bulk_item.index_override);
  if (bulk_item.kind == Kind::kReplace) {
    const Revision& revision = bulk_item.expected_revision;
    body += version.is_at_least(6, 7) ? std::format(R"(,"if_seq_no":{},"if_primary_term":{})",
                                                    revision.seq_no, revision.primary_term)
                                      : std::format(R"(,"version":{})", revision.version);
  }
  body += "}}\n";
  if (bulk_item.kind != Kind::kDelete) body.append(bulk_item.source_json).append(1, '\n');
}

// The path disables the default ingest pipeline, which already processed the documents at the
// source.
std::string build_bulk_path(const Version& version) {
  return std::format("/_bulk?filter_path=items.%2A.status%2Citems.%2A.error{}",
                     version.is_at_least(6, 5) ? "&pipeline=_none" : "");
}

}  // namespace

// The state of one write_items() call, which may send several bulk requests.
class BulkWriter::BulkOperation {
 public:
  BulkOperation(BulkWriter& writer, const std::vector<BulkItem>& bulk_items,
                const std::stop_token& stop_token)
      : cluster_(writer.cluster_),
        size_controller_(writer.size_controller_),
        bulk_items_(bulk_items),
        stop_token_(stop_token),
        results_(bulk_items.size()),
        server_error_counts_(bulk_items.size()),
        pending_indices_(std::from_range, std::views::iota(0UZ, bulk_items.size())) {}

  std::vector<BulkItemResult> run(const std::function<void()>& before_request) {
    size_t pending_count = 0;  // The number of pending items at the start of the last attempt.
    const RetryPolicy retry_policy{.max_attempts = 12,
                                   .backoff = kRequestBackoff,
                                   .stop_token = stop_token_,
                                   .on_error = [&](const RetryableError&, int /*failure_count*/) {
                                     return pending_indices_.size() < pending_count
                                                ? RetryDecision::kRetryAndResetCount
                                                : RetryDecision::kRetry;
                                   }};
    while (!pending_indices_.empty()) {
      call_with_retries(retry_policy, [&] {
        pending_count = pending_indices_.size();
        if (pending_indices_.empty()) return;
        if (before_request) before_request();
        send_batch(build_request_body());
      });
    }
    return std::move(results_);
  }

 private:
  // Fills `request_body_` from the front of `pending_indices_`, and returns the number of items.
  size_t build_request_body() {
    // `slack_bytes` lets a search page of about `max_bytes` fit into a single bulk request.
    const size_t max_bytes = size_controller_.get_request_bytes();
    const size_t slack_bytes =
        max_bytes == RequestSizeController::kMaxRequestBytes ? max_bytes / 4 : 0;
    request_body_.clear();
    size_t item_count = 0;
    for (; item_count < std::min(max_items_per_request_, pending_indices_.size()); ++item_count) {
      const BulkItem& bulk_item = bulk_items_[pending_indices_[item_count]];
      if (item_count > 0 &&
          request_body_.size() + bulk_item.source_json.size() > max_bytes + slack_bytes)
        break;
      append_bulk_item(request_body_, bulk_item, cluster_.get_version());
    }
    return item_count;
  }

  void send_batch(size_t item_count) {
    const ApiRequest request{"POST", build_bulk_path(cluster_.get_version()), request_body_,
                             stop_token_};
    const auto start_time = Clock::now();
    HttpResponse response;
    try {
      response = cluster_.send_request(request);
    } catch (const RetryableError&) {
      // Some proxies close the connection if the request body is too large.
      max_items_per_request_ = (item_count + 1) / 2;
      throw;
    }
    if (response.status_code == 413 || response.status_code == 400)
      return split_or_reject_batch(item_count, response);
    if (is_retryable_status(response.status_code)) size_controller_.record_overload();
    if (response.status_code != 200) cluster_.throw_response_error(request, response);
    size_controller_.record_response(Clock::now() - start_time);
    max_items_per_request_ = std::min(2 * max_items_per_request_, bulk_items_.size());
    process_item_responses(item_count, parse_bulk_response(std::move(response.body)));
  }

  // Handles HTTP 400 or 413 for an entire request of `item_count` items. Repeated halving either
  // reaches a batch size that the server accepts or isolates one item, which is then rejected.
  void split_or_reject_batch(size_t item_count, const HttpResponse& response) {
    if (item_count > 1) {
      max_items_per_request_ = item_count / 2;
      if (response.status_code == 413)
        size_controller_.record_oversized_request(request_body_.size());
      return;
    }
    results_[pending_indices_.front()] = {
        BulkItemResult::Kind::kRejected,
        response.status_code == 413
            ? std::format(
                  "the bulk request for this document ({}) is too large for the destination",
                  format_bytes(request_body_.size()))
            : format_error(get_or_null(json::parse(response.body, nullptr, false), "/error"))};
    pending_indices_.pop_front();
  }

  void process_item_responses(size_t item_count, std::vector<BulkItemResponse> item_responses) {
    if (item_responses.size() != item_count) {
      throw RetryableError("{} returned {} results for a bulk request with {} items",
                           cluster_.get_name(), item_responses.size(), item_count);
    }
    std::string retry_reason;
    bool is_overloaded = false;
    for (BulkItemResponse& item_response : item_responses) {
      const size_t item_index = pending_indices_.front();
      pending_indices_.pop_front();
      if (is_retryable_status(item_response.status) ||
          (item_response.status >= 500 && ++server_error_counts_[item_index] < 3)) {
        pending_indices_.push_back(item_index);
        is_overloaded = is_overloaded || is_retryable_status(item_response.status);
        retry_reason = std::move(item_response.error_message);
      } else {
        results_[item_index] =
            classify_item_response(bulk_items_[item_index], std::move(item_response));
      }
    }
    if (is_overloaded) size_controller_.record_overload();
    if (pending_indices_.empty() || (!is_overloaded && retry_reason.empty())) return;
    throw RetryableError("bulk items failed on {} with a retryable error: {}", cluster_.get_name(),
                         retry_reason);
  }

  BulkItemResult classify_item_response(const BulkItem& bulk_item,
                                        BulkItemResponse item_response) const {
    bool is_already_deleted =
        bulk_item.kind == BulkItem::Kind::kDelete && item_response.status == 404;
    if (item_response.error_message.empty() &&
        (item_response.status / 100 == 2 || is_already_deleted))
      return {};
    if (item_response.status == 409) return {BulkItemResult::Kind::kConflict};
    if ((item_response.status == 400 && !item_response.error_message.starts_with("index_closed")) ||
        item_response.status >= 500) {
      return {BulkItemResult::Kind::kRejected, std::move(item_response.error_message)};
    }
    throw NonRetryableError("{} returned status {} for a write to index {}: {}",
                            cluster_.get_name(), item_response.status, bulk_item.key->index,
                            item_response.error_message);
  }

  const Cluster& cluster_;
  RequestSizeController& size_controller_;
  const std::vector<BulkItem>& bulk_items_;
  const std::stop_token& stop_token_;
  std::vector<BulkItemResult> results_;
  std::vector<uint8_t> server_error_counts_;
  std::deque<size_t> pending_indices_;
  size_t max_items_per_request_ = bulk_items_.size();
  std::string request_body_;
};

std::vector<BulkItemResult> BulkWriter::write_items(const std::vector<BulkItem>& bulk_items,
                                                    const std::stop_token& stop_token,
                                                    const std::function<void()>& before_request) {
  return BulkOperation(*this, bulk_items, stop_token).run(before_request);
}

}  // namespace shunt::reindex
