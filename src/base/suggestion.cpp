#include "base/suggestion.h"

#include <cstdint>
#include <numeric>

#include "base/strings.h"

namespace shunt {
namespace {

constexpr size_t kMaxInputLength = 300;
constexpr size_t kMaxEditDistance = 3;

// Returns the number of insertions, deletions, substitutions and adjacent transpositions that
// transform `lhs` into `rhs` (the optimal string alignment distance).
size_t compute_edit_distance(std::string_view lhs, std::string_view rhs) {
  std::vector<size_t> current_row(rhs.size() + 1);
  std::ranges::iota(current_row, size_t{0});
  std::vector<size_t> previous_row;
  for (size_t i = 1; i <= lhs.size(); ++i) {
    const std::vector<size_t> second_previous_row = std::exchange(previous_row, current_row);
    current_row[0] = i;
    for (size_t j = 1; j <= rhs.size(); ++j) {
      current_row[j] = std::min({previous_row[j] + 1, current_row[j - 1] + 1,
                                 previous_row[j - 1] + (lhs[i - 1] == rhs[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && lhs[i - 1] == rhs[j - 2] && lhs[i - 2] == rhs[j - 1]) {
        current_row[j] = std::min(current_row[j], second_previous_row[j - 2] + 1);
      }
    }
  }
  return current_row.back();
}

}  // namespace

std::string find_closest_name(std::string_view input, const std::vector<std::string>& candidates) {
  if (input.size() > kMaxInputLength) return "";
  const std::string lowercase_input = to_lowercase(input);
  const auto letter_count = static_cast<size_t>(
      std::ranges::count_if(lowercase_input, [](char c) { return c != '-' && c != '.'; }));
  const size_t max_distance = std::min(letter_count / 3, kMaxEditDistance);
  std::string closest_name;
  size_t min_distance = SIZE_MAX;
  for (const std::string& name : candidates) {
    if (name == input) continue;
    const std::string lowercase_name = to_lowercase(name);
    size_t distance = SIZE_MAX;
    if (lowercase_name.size() <= lowercase_input.size() + max_distance &&
        lowercase_input.size() <= lowercase_name.size() + max_distance) {
      if (size_t edit_distance = compute_edit_distance(lowercase_input, lowercase_name);
          edit_distance <= max_distance)
        distance = edit_distance;
    }
    if (letter_count >= 3 && lowercase_name.starts_with(lowercase_input))
      distance = std::min(distance, max_distance + 1);
    if (distance < min_distance) std::tie(closest_name, min_distance) = std::tie(name, distance);
  }
  return closest_name;
}

std::string format_suggestion(std::string_view input, const std::vector<std::string>& candidates) {
  const std::string name = find_closest_name(input, candidates);
  return name.empty() ? "" : "; did you mean " + name + "?";
}

}  // namespace shunt
