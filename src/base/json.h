#pragma once

#include <nlohmann/json.hpp>

#include "base/json_fields.h"

namespace shunt {

// Serializes `value`, replacing invalid UTF-8 with U+FFFD instead of throwing. Names and messages
// that come from servers may contain arbitrary bytes.
inline std::string to_display_json(const nlohmann::json& value, int indent = -1) {
  return value.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace shunt

// Converts a struct to and from JSON using its get_json_fields(). from_json() throws if a key is
// missing.
template <shunt::HasJsonFields Struct>
struct nlohmann::adl_serializer<Struct> {
  static constexpr auto kFields = get_json_fields(std::type_identity<Struct>{});

  static void to_json(json& object, const Struct& value) {
    std::apply([&](auto... field) { ((object[field.key] = value.*field.member), ...); }, kFields);
  }
  static void from_json(const json& object, Struct& value) {
    std::apply([&](auto... field) { (object.at(field.key).get_to(value.*field.member), ...); },
               kFields);
  }
};
