#include "base/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <format>

namespace shunt {

std::string format_progress_bar(double fraction, size_t width, FILE* stream) {
  auto filled_width = std::lround(std::clamp(fraction, 0.0, 1.0) * static_cast<double>(width));
  std::string text = std::format("{:█<{}}{:░<{}}", "", filled_width, "", width - filled_width);
  const char* no_color = std::getenv("NO_COLOR");
  bool use_color = isatty(fileno(stream)) != 0 && (no_color == nullptr || *no_color == '\0');
  return use_color ? "\033[36m" + text + "\033[0m" : text;
}

std::string format_table(const std::vector<std::vector<std::string>>& rows,
                         std::string_view alignment) {
  std::vector<size_t> column_widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i)
      column_widths[i] = std::max(column_widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text += alignment[i] == 'r' ? std::format("{:>{}}  ", row[i], column_widths[i])
                                  : std::format("{:<{}}  ", row[i], column_widths[i]);
    }
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace shunt
