#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shunt {

// Returns the candidate of which `input` is most likely a misspelling: one within a small
// case-insensitive edit distance, or one that starts with `input`. Returns "" if there is none. A
// candidate equal to `input` is ignored.
std::string find_closest_name(std::string_view input, const std::vector<std::string>& candidates);

// Returns the error message suffix "; did you mean NAME?" for find_closest_name(), or "" if no
// candidate is close to `input`.
std::string format_suggestion(std::string_view input, const std::vector<std::string>& candidates);

}  // namespace shunt
