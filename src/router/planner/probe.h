#pragma once

#include "router/protocol/backend_connection.h"

namespace shunt::router {

// What a server says of an expression's values.
struct Sample {
  enum class Family {
    kInteger,
    kDecimal,
    kFloat,
    kDate,
    kTime,
    kTimestamp,
    kEnum,
    kBit,
    kText,
    kOther
  };

  Field field;
  std::string charset;
  std::string collation;
  std::string space;  // The weight of a space, if texts are compared as if padded with it.

  Family family(bool is_column) const;
  // A UUID or an INET6 is sent as a text, and is ordered otherwise.
  bool has_text_order() const { return (field.flags & Field::kUnsigned) == 0; }
};

// For a TIMESTAMP in {0}. Clocks go back, and instants do not.
constexpr std::string_view kAsInstant = "IF(ISNULL({0}), NULL, IFNULL(UNIX_TIMESTAMP({0}), 0))";

// The name that a probed query gives to its column.
std::string probed_name(size_t column);
// `query` has `count` columns, and must find no rows or one.
std::vector<Sample> probe(BackendConnection& link, std::string_view query, size_t count);

// Reads the head of each link's reply. Throws PreconditionError if their columns' types differ.
std::vector<std::vector<Field>> read_heads(std::span<BackendConnection* const> links);
// Of replies that are read to their ends.
uint16_t warnings_of(std::span<BackendConnection* const> links);

}  // namespace shunt::router
