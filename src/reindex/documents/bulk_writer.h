#pragma once

#include "reindex/client/cluster.h"
#include "reindex/documents/request_size_controller.h"
#include "reindex/documents/response_parser.h"

namespace shunt::reindex {

// One operation of a bulk request. Every kind is safe to resend: the duplicate either causes a
// version conflict or has no effect.
struct BulkItem {
  enum class Kind { kCreate, kReplace, kDelete };
  Kind kind = Kind::kCreate;
  const DocumentKey* key = nullptr;
  std::string_view source_json;
  // If not empty, this backing index of a data stream is used instead of `key->index`.
  std::string index_override;
  Revision expected_revision;
};

struct BulkItemResult {
  enum class Kind { kSucceeded, kConflict, kRejected };
  Kind kind = Kind::kSucceeded;
  std::string error_message;
};

// Sends bulk requests to one cluster. Thread-safe.
class BulkWriter {
 public:
  explicit BulkWriter(const Cluster& cluster) : cluster_(cluster) {}

  // Returns one result for each of `bulk_items`. A kSucceeded item is durable in the cluster's
  // translog. `before_request` is called before each request and may throw. Throws RetryableError
  // if repeated attempts complete no item, and NonRetryableError if an index is closed, blocked or
  // missing.
  std::vector<BulkItemResult> write_items(const std::vector<BulkItem>& bulk_items,
                                          const std::stop_token& stop_token = {},
                                          const std::function<void()>& before_request = {});

  RequestSizeController& get_size_controller() { return size_controller_; }

 private:
  class BulkOperation;

  const Cluster& cluster_;
  RequestSizeController size_controller_;
};

}  // namespace shunt::reindex
