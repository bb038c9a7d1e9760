#pragma once

#include <tuple>
#include <type_traits>

namespace shunt {

// Binds a data member to its key in stored JSON. The key is part of a released format, so it never
// changes when the member is renamed.
//
// A type becomes convertible to and from nlohmann::json (see base/json.h) through an overload in
// its own namespace:
//
//   constexpr auto get_json_fields(std::type_identity<Point>) {
//     return std::tuple{JsonField{"x", &Point::x}, JsonField{"y", &Point::y}};
//   }
template <typename Struct, typename Member>
struct JsonField {
  const char* key;
  Member Struct::* member;
};

template <typename Struct>
concept HasJsonFields = requires { get_json_fields(std::type_identity<Struct>{}); };

}  // namespace shunt
