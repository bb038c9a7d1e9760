#include "reindex/model/document.h"

#include <algorithm>

#include "base/json.h"

namespace shunt::reindex {

std::string serialize_key(const DocumentKey& key) {
  return to_display_json({key.index, key.type, key.id, key.routing});
}

void append_json_string(std::string& output, std::string_view text) {
  auto needs_escaping = [](unsigned char character) {
    return character < ' ' || character == '"' || character == '\\';
  };
  if (std::ranges::any_of(text, needs_escaping)) {
    output += to_display_json(text);
  } else {
    output.append(1, '"').append(text).append(1, '"');
  }
}

void append_key_fields(std::string& output, const DocumentKey& key, std::string_view index) {
  append_json_string(output += R"("_index":)", index);
  append_json_string(output += R"(,"_id":)", key.id);
  if (!key.type.empty()) append_json_string(output += R"(,"_type":)", key.type);
  if (!key.routing.empty()) append_json_string(output += R"(,"routing":)", key.routing);
  if (!key.parent.empty()) append_json_string(output += R"(,"parent":)", key.parent);
}

}  // namespace shunt::reindex
