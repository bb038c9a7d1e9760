#include "reindex/script/number_literals.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <format>
#include <map>
#include <set>
#include <utility>

namespace shunt::reindex {
namespace {

struct NumberLiteral {
  std::string_view text;
  // A hash of the object keys and array indices on the literal's JSON path.
  uint64_t path_hash = 0;
  double value = 0;
};

bool is_digit(char character) { return character >= '0' && character <= '9'; }

size_t find_string_end(std::string_view text, size_t open_quote_offset) {
  for (size_t quote_offset = open_quote_offset;
       (quote_offset = text.find('"', quote_offset + 1)) != std::string_view::npos;) {
    if ((quote_offset - text.find_last_not_of('\\', quote_offset - 1)) % 2 == 1)
      return quote_offset + 1;
  }
  return text.size();
}

// Calls `visitor` for each number literal in the JSON `text`. NumberLiteral::value is not set.
template <typename Visitor>
void for_each_number(std::string_view text, Visitor visitor) {
  struct NestingLevel {
    uint64_t path_hash;
    uint64_t child_hash;  // The hash of the current object key, or the current array index.
  };
  std::vector<NestingLevel> levels = {{0, 0}};
  levels.reserve(8);
  auto get_path_hash = [&] {
    return (levels.back().path_hash ^ levels.back().child_hash) * 0x9e3779b97f4a7c15 + 1;
  };
  std::string_view last_string;
  for (size_t i = 0; i < text.size();) {
    const char character = text[i];
    size_t token_end = i + 1;
    if (character == '"') {
      token_end = find_string_end(text, i);
      last_string = text.substr(i, token_end - i);
    } else if (character == ':') {
      levels.back().child_hash = std::hash<std::string_view>()(last_string);
    } else if (character == ',') {
      ++levels.back().child_hash;
    } else if (character == '{' || character == '[') {
      levels.push_back({get_path_hash(), 0});
    } else if ((character == '}' || character == ']') && levels.size() > 1) {
      levels.pop_back();
    } else if (character == '-' || is_digit(character)) {
      token_end = std::min(text.find_first_not_of("0123456789.eE+-", i), text.size());
      visitor(NumberLiteral{text.substr(i, token_end - i), get_path_hash()});
    }
    i = token_end;
  }
}

size_t find_exponent(std::string_view number) {
  return std::ranges::find_if(number,
                              [](char character) { return character == 'e' || character == 'E'; }) -
         number.begin();
}

// Returns true if converting the literal `number` to a double may lose precision.
bool is_lossy(std::string_view number) {
  const size_t exponent_offset = find_exponent(number);
  if (exponent_offset < number.size() &&
      std::abs(std::strtod(&number[exponent_offset + 1], nullptr)) > 290)
    return true;
  auto digit_count = std::ranges::count_if(number.substr(0, exponent_offset), is_digit);
  if (digit_count <= 15) return false;
  bool is_integer = exponent_offset == number.size() && !number.contains('.');
  return !is_integer || digit_count > 16 || number.substr(number.size() - 16) > "9007199254740991";
}

// Returns true if JavaScript may serialize the literal `number` as different text.
bool may_be_reformatted(std::string_view number) {
  bool has_fraction = number.contains('.');
  return is_lossy(number) || find_exponent(number) < number.size() || number == "-0" ||
         (has_fraction && (number.ends_with('0') || number.contains("0.000000")));
}

bool has_number(std::string_view text, bool (*predicate)(std::string_view)) {
  bool has_match = false;
  for_each_number(
      text, [&](const NumberLiteral& number) { has_match = has_match || predicate(number.text); });
  return has_match;
}

std::vector<NumberLiteral> parse_numbers(std::string_view text) {
  std::vector<NumberLiteral> numbers;
  for_each_number(text, [&](NumberLiteral number) {
    number.value = std::strtod(std::string(number.text).c_str(), nullptr);
    numbers.push_back(number);
  });
  return numbers;
}

// Parses the numbers of `original_json`, and assigns each distinct lossy literal a double value
// that no other literal in the document has.
std::vector<NumberLiteral> assign_distinct_values(std::string_view original_json) {
  std::vector<NumberLiteral> numbers = parse_numbers(original_json);
  std::set<double> exact_values;
  std::map<std::pair<double, std::string_view>, double> value_by_lossy_literal;
  for (NumberLiteral& number : numbers) {
    number.value = std::clamp(number.value, -DBL_MAX / 2, DBL_MAX / 2);
    if (is_lossy(number.text)) {
      value_by_lossy_literal[{number.value, number.text}] = 0;
    } else {
      exact_values.insert(number.value);
    }
  }
  double next_unused_value = -DBL_MAX;
  for (auto& [number, assigned_value] : value_by_lossy_literal) {
    next_unused_value = std::max(next_unused_value, number.first);
    while (exact_values.contains(next_unused_value))
      next_unused_value = std::nextafter(next_unused_value, DBL_MAX);
    assigned_value = std::exchange(next_unused_value, std::nextafter(next_unused_value, DBL_MAX));
  }
  for (NumberLiteral& number : numbers) {
    if (is_lossy(number.text))
      number.value = value_by_lossy_literal.at({number.value, number.text});
  }
  return numbers;
}

template <typename Formatter>
void append_with_literals(std::string& output, std::string_view text,
                          const std::vector<NumberLiteral>& numbers, Formatter format_number) {
  const char* unwritten_begin = text.data();
  for (const NumberLiteral& number : numbers) {
    output.append(unwritten_begin, number.text.begin()).append(format_number(number));
    unwritten_begin = number.text.data() + number.text.size();
  }
  output.append(unwritten_begin, text.data() + text.size());
}

}  // namespace

void append_script_input(std::string& output, std::string_view original_json) {
  if (!has_number(original_json, is_lossy)) {
    output += original_json;
    return;
  }
  append_with_literals(output, original_json, assign_distinct_values(original_json),
                       [](const NumberLiteral& number) {
                         return is_lossy(number.text) ? std::format("{}", number.value)
                                                      : std::string(number.text);
                       });
}

std::string restore_number_literals(std::string_view original_json, std::string_view result_json) {
  if (!has_number(original_json, may_be_reformatted)) return std::string(result_json);
  const std::vector<NumberLiteral> result_numbers = parse_numbers(result_json);
  using PathAndValue = std::pair<uint64_t, double>;
  std::map<PathAndValue, std::string_view> literal_by_path;
  for (const NumberLiteral& number : result_numbers)
    literal_by_path[{number.path_hash, number.value}] = {};
  // If a number is no longer at its original path, its literal is used for the same value at any
  // other path. The same applies to a lossy number that is still at its path, because the script
  // can have obtained that value only by copying it.
  std::map<double, std::string_view> literal_by_value;
  for (const NumberLiteral& number : assign_distinct_values(original_json)) {
    auto it = literal_by_path.find({number.path_hash, number.value});
    if (it != literal_by_path.end()) it->second = number.text;
    if (it == literal_by_path.end() || is_lossy(number.text))
      literal_by_value.emplace(number.value, number.text);
  }
  std::string output;
  append_with_literals(output, result_json, result_numbers, [&](const NumberLiteral& number) {
    std::string_view original_literal = literal_by_path.at({number.path_hash, number.value});
    return !original_literal.empty()                 ? original_literal
           : literal_by_value.contains(number.value) ? literal_by_value.at(number.value)
                                                     : number.text;
  });
  return output;
}

}  // namespace shunt::reindex
