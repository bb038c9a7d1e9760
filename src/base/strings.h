#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shunt {

std::string_view trim_whitespace(std::string_view text);
std::string to_lowercase(std::string_view text);  // Converts only ASCII letters.
std::vector<std::string_view> split_string(std::string_view text, char separator);
std::string replace_all(std::string_view text, std::string_view old_text,
                        std::string_view new_text);

template <typename Range, typename Projection = std::identity>
std::string join_strings(const Range& items, std::string_view separator,
                         Projection projection = {}) {
  std::string text;
  std::string_view prefix;
  for (const auto& item : items) {
    text += std::exchange(prefix, separator);
    text += std::invoke(projection, item);
  }
  return text;
}

// Returns whether `word` is an element of the space-separated `word_list`.
bool is_in_word_list(std::string_view word, std::string_view word_list);

std::string to_hex(std::string_view bytes);
// Decodes pairs of hexadecimal digits. Throws NonRetryableError if `digits` is malformed.
std::string from_hex(std::string_view digits);

// Returns 12 random hexadecimal digits.
std::string generate_random_token();

}  // namespace shunt
