#pragma once

#include "router/planner/probe.h"

namespace shunt::router {

// How a column of partial results goes from the shards, as plain text, to the server that finishes
// them, with its value, type and collation intact. The SQL forms have {0} for their input.
struct Carrier {
  std::string sent = "{0}";    // What a shard sends.
  std::string type;            // Of the JSON_TABLE column that takes it. Empty for a text.
  std::string ranked = "{0}";  // From that, a value that groups and sorts like the original.
  std::string shown = "{0}";   // From that, the original.
  bool sorts = true;
  bool computes = true;  // `shown` acts like the original in an expression.

  // Throws PreconditionError, naming `sql`.
  static Carrier of(const Sample& sample, bool is_column, std::string_view sql);
  // `longest` is the most characters that were sent for it.
  std::string declaration(size_t longest) const;
  bool is_date() const { return type.starts_with("DATE"); }
};

std::string filled(std::string_view form, std::string_view input);

}  // namespace shunt::router
