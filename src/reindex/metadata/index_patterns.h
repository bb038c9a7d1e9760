#pragma once

#include <string_view>

namespace shunt::reindex {

// Returns true if `name` matches the comma-separated `patterns`, such as "logs-*,-logs-old". A name
// that starts with a dot is a system name, and matches only a pattern that starts with a dot.
bool matches_patterns(std::string_view patterns, std::string_view name);

bool is_valid_index_name(std::string_view name);

}  // namespace shunt::reindex
