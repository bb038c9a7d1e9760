#include "base/strings.h"

#include <charconv>
#include <format>
#include <random>

#include "base/error.h"

namespace shunt {

std::string_view trim_whitespace(std::string_view text) {
  constexpr std::string_view kWhitespace = " \t\r\n";
  size_t first_index = text.find_first_not_of(kWhitespace);
  if (first_index == std::string_view::npos) return text.substr(text.size());
  return text.substr(first_index, text.find_last_not_of(kWhitespace) - first_index + 1);
}

std::string to_lowercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::vector<std::string_view> split_string(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  for (size_t end_offset = 0; (end_offset = text.find(separator)) != std::string_view::npos;) {
    fields.push_back(text.substr(0, end_offset));
    text.remove_prefix(end_offset + 1);
  }
  fields.push_back(text);
  return fields;
}

std::string replace_all(std::string_view text, std::string_view old_text,
                        std::string_view new_text) {
  std::string result;
  for (size_t offset = 0; (offset = text.find(old_text)) != std::string_view::npos;) {
    result.append(text.substr(0, offset)).append(new_text);
    text.remove_prefix(offset + old_text.size());
  }
  return result.append(text);
}

bool is_in_word_list(std::string_view word, std::string_view word_list) {
  if (word.empty()) return word_list.empty();
  for (size_t offset = 0; (offset = word_list.find(word, offset)) != std::string_view::npos;
       ++offset) {
    const size_t end_offset = offset + word.size();
    if ((offset == 0 || word_list[offset - 1] == ' ') &&
        (end_offset == word_list.size() || word_list[end_offset] == ' ')) {
      return !word.contains(' ');
    }
  }
  return false;
}

std::string to_hex(std::string_view bytes) {
  constexpr std::string_view kHexDigits = "0123456789ABCDEF";
  std::string digits;
  digits.reserve(2 * bytes.size());
  for (unsigned char byte : bytes) {
    digits += kHexDigits[byte >> 4];
    digits += kHexDigits[byte & 15];
  }
  return digits;
}

std::string from_hex(std::string_view digits) {
  std::string bytes;
  for (size_t offset = 0; offset < digits.size(); offset += 2) {
    std::string_view digit_pair = digits.substr(offset, 2);
    unsigned char byte = 0;
    if (std::from_chars(digit_pair.begin(), digit_pair.end(), byte, 16).ptr - digit_pair.begin() !=
        2) {
      throw NonRetryableError("'{}' is not a valid hexadecimal byte string", digits);
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

std::string generate_random_token() {
  std::random_device random_device;
  return std::format("{:06x}{:06x}", random_device() & 0xffffffU, random_device() & 0xffffffU);
}

}  // namespace shunt
