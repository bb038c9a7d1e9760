#pragma once

#include "base/json.h"
#include "sharding/backup/schema_object.h"

// Dump manifests and restore plans are serialized as CBOR instead of JSON, because a definition may
// not be valid UTF-8.
namespace shunt::sharding::backup {

constexpr auto get_json_fields(std::type_identity<SchemaObject>) {
  return std::tuple{JsonField{"kind", &SchemaObject::kind},
                    JsonField{"name", &SchemaObject::name},
                    JsonField{"table", &SchemaObject::table},
                    JsonField{"algorithm", &SchemaObject::algorithm},
                    JsonField{"definer", &SchemaObject::definer},
                    JsonField{"quality", &SchemaObject::modifier},
                    JsonField{"timing", &SchemaObject::timing},
                    JsonField{"body", &SchemaObject::body},
                    JsonField{"settings", &SchemaObject::session_settings}};
}

template <typename Value>
std::string to_cbor(const Value& value) {
  std::string bytes;
  nlohmann::json::to_cbor(value, bytes);
  return bytes;
}

template <typename Value>
Value from_cbor(std::string_view bytes, std::string_view description) {
  try {
    return nlohmann::json::from_cbor(bytes).get<Value>();
  } catch (const nlohmann::json::exception& error) {
    throw PreconditionError("{} is corrupt: {}", description, error.what());
  }
}

}  // namespace shunt::sharding::backup
