#pragma once

#include <cstdio>
#include <string>
#include <vector>

namespace shunt {

// Returns a progress bar of `width` cells, filled to `fraction`. It is colored if `stream` is a
// terminal and NO_COLOR is not set.
std::string format_progress_bar(double fraction, size_t width, FILE* stream);

// Formats `rows` as lines of aligned columns. `alignment` contains 'l' (left) or 'r' (right) for
// each column.
std::string format_table(const std::vector<std::vector<std::string>>& rows,
                         std::string_view alignment);

}  // namespace shunt
