#pragma once

#include <vector>

#include "base/json.h"
#include "base/wait.h"
#include "reindex/model/endpoint.h"

namespace shunt::reindex {

using nlohmann::json;

struct ScriptOptions {
  std::vector<std::string> mutator_paths;  // Module files, or directories of module files.
  std::string index_filter;                // A module path or a regular expression.
  std::string type_filter;
  std::string comparator_path;
  nlohmann::json arguments;  // The second argument of each mutator and filter function.
  milliseconds timeout = std::chrono::seconds(10);
};

struct RenameRule {
  std::string pattern;  // A regular expression that must match the entire index name.
  std::string replacement;
};

struct Options {
  Endpoint source_endpoint;
  Endpoint destination_endpoint;

  // Comma-separated name patterns in the server's syntax, such as "logs-*,-logs-old".
  std::string index_patterns;
  std::string data_patterns;
  std::string template_patterns;
  std::string pipeline_patterns;

  ScriptOptions script_options;
  std::vector<RenameRule> rename_rules;
  int shard_count = 0;  // The shard count of created indices; 0 keeps the source's count.

  // Specifies how to handle an index or template that already exists at the destination.
  enum class ExistingPolicy { kFail, kAppend, kOverwrite };
  ExistingPolicy existing_policy = ExistingPolicy::kFail;
  // If true, an index is copied even if its mapping excludes fields from _source.
  bool allow_partial_source = false;

  std::string split_field;
  uint64_t max_documents_per_unit = 50'000;
  bool verify_all_documents = false;
  std::string rejects_file;

  // The date or numeric field by which catch-up passes find modified documents.
  std::string timestamp_field;
  // If set, the destination is a complete copy as of this timestamp, and the job skips the copy
  // pass.
  std::string since_timestamp;
  milliseconds catch_up_overlap = std::chrono::minutes(1);
  bool delete_missing = false;
  std::vector<std::string> aliases_to_switch;

  milliseconds replica_wait_timeout = std::chrono::minutes(30);

  // Returns `since_timestamp` as a JSON number if it is numeric, and as a JSON string otherwise.
  json parse_since_timestamp() const {
    json parsed_value = json::parse(since_timestamp, nullptr, false);
    return parsed_value.is_number() ? parsed_value : json(since_timestamp);
  }
};

}  // namespace shunt::reindex
