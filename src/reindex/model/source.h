#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/json.h"

namespace shunt::reindex {

using nlohmann::json;

// A concrete index that stores documents of a Source: the source index itself, or one backing index
// of a data stream.
struct BackingIndex {
  std::string name;
  int shard_count = 1;
  uint64_t max_result_window = 10'000;
  // True if the index can be queried by _seq_no, which is optional since Elasticsearch 9.4.
  bool has_sequence_numbers = true;
};
constexpr auto get_json_fields(std::type_identity<BackingIndex>) {
  return std::tuple{JsonField{"index", &BackingIndex::name},
                    JsonField{"shards", &BackingIndex::shard_count},
                    JsonField{"window", &BackingIndex::max_result_window},
                    JsonField{"numbered", &BackingIndex::has_sequence_numbers}};
}

// An index or data stream whose documents are copied.
struct Source {
  std::string name;
  // The destination index or data stream, unless a data mutator changes a document's _index.
  std::string target_name;
  bool is_data_stream = false;
  std::vector<std::string> types;  // The mapping types to copy; empty means all types.
  std::vector<BackingIndex> backing_indices;
  // The mapping types of Options::split_field and Options::timestamp_field, by field name.
  std::map<std::string, std::string> field_types;
  // The definitions of this source's aliases that Options::aliases_to_switch lists, by alias name.
  json aliases;
};
constexpr auto get_json_fields(std::type_identity<Source>) {
  return std::tuple{JsonField{"name", &Source::name},
                    JsonField{"target", &Source::target_name},
                    JsonField{"stream", &Source::is_data_stream},
                    JsonField{"types", &Source::types},
                    JsonField{"parts", &Source::backing_indices},
                    JsonField{"field_types", &Source::field_types},
                    JsonField{"aliases", &Source::aliases}};
}

}  // namespace shunt::reindex
