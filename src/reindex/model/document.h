#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace shunt::reindex {

// Identifies a document within a cluster.
struct DocumentKey {
  std::string index;
  std::string type;
  std::string id;
  std::string routing;
  std::string parent;

  auto operator<=>(const DocumentKey&) const = default;
};

// The version of a document for optimistic concurrency control. A write that specifies it succeeds
// only if the document has not been modified since it was read.
struct Revision {
  int64_t seq_no = -1;
  int64_t primary_term = 0;
  int64_t version = 0;
};

struct Document {
  DocumentKey source_key;
  DocumentKey target_key;
  // The document's _source as single-line JSON. It is empty if the document does not exist.
  std::string_view source_json;
  Revision revision;
  bool is_dropped = false;
};

// A batch of documents. `buffers` owns the memory that each Document::source_json points into.
struct Page {
  std::vector<Document> documents;
  std::deque<std::string> buffers;
};

// Returns a string that uniquely identifies the document `key` within a cluster.
std::string serialize_key(const DocumentKey& key);
// Appends `text` to `output` as a quoted and escaped JSON string.
void append_json_string(std::string& output, std::string_view text);
// Appends the JSON fields that identify a document in a bulk or multi-get request to `output`.
// `index` is written instead of `key.index`.
void append_key_fields(std::string& output, const DocumentKey& key, std::string_view index);

}  // namespace shunt::reindex
