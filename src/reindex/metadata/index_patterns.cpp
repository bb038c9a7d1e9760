#include "reindex/metadata/index_patterns.h"

#include <fnmatch.h>

#include "base/strings.h"

namespace shunt::reindex {

bool matches_patterns(std::string_view patterns, std::string_view name) {
  bool is_match = false;
  for (std::string_view pattern : split_string(patterns, ',')) {
    const bool is_exclusion = pattern.starts_with('-');
    std::string glob = pattern == "_all" ? "*" : std::string(pattern.substr(is_exclusion ? 1 : 0));
    glob = replace_all(replace_all(replace_all(glob, "\\", "\\\\"), "[", "\\["), "?", "\\?");
    if (fnmatch(glob.c_str(), std::string(name).c_str(), FNM_PERIOD) == 0) is_match = !is_exclusion;
  }
  return is_match;
}

bool is_valid_index_name(std::string_view name) {
  return !name.empty() && name.size() <= 255 && name != "." && name != ".." &&
         name == to_lowercase(name) && !std::string_view("-_+").contains(name.substr(0, 1)) &&
         std::ranges::all_of(name, [](unsigned char character) { return character >= ' '; }) &&
         name.find_first_of("\\/*?\"<>| ,#") == std::string_view::npos;
}

}  // namespace shunt::reindex
