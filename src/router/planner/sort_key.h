#pragma once

#include "router/protocol/messages.h"

namespace shunt::router {

// One column that shards have sorted their rows by.
struct SortKey {
  enum class Kind { kDecimal, kDouble, kBytes };
  Kind kind = Kind::kBytes;
  bool descending = false;
  std::string padding;  // Of bytes: the shorter is compared as if it went on with this.

  // Writes bytes that compare() orders as the server does the value. NULL comes first.
  void encode(Cell value, const Field& field, RowEncoding encoding, std::string& into) const;
  int compare(std::string_view one, std::string_view other) const;
};

}  // namespace shunt::router
