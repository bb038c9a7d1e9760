#include "sharding/map/yaml_reader.h"

#include <charconv>
#include <format>
#include <set>

#include "base/strings.h"
#include "base/units.h"

namespace shunt::sharding {
namespace {

// Limits the list entries read, since YAML aliases let a small file expand without bound.
constexpr size_t kMaxEntries = 200'000;
constexpr size_t kMaxErrors = 50;

// Returns a hint about common syntax errors in `text` that yaml-cpp's messages do not identify.
std::string_view get_syntax_hint(std::string_view text) {
  if (text.contains("\xC2\xA0")) return "; the file contains a no-break space (U+00A0)";
  if (text.contains("```")) return "; the file contains a Markdown code fence";
  if (text.contains("\n\t")) return "; YAML is indented with spaces, not tabs";
  return text.contains(" //") || text.starts_with("//") ? "; a comment begins with #" : "";
}

}  // namespace

YamlReader::YamlReader(const std::string& text, std::string file_name)
    : file_name_(std::move(file_name)) {
  try {
    const std::vector<YAML::Node> documents =
        YAML::LoadAll(replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n"));
    for (const YAML::Node& document : documents) {
      if (document.IsNull()) continue;
      if (!root_.IsNull())
        throw PreconditionError(
            "{}:{}: the file contains a second YAML document; only one is allowed", file_name_,
            get_line_number(document));
      root_ = document;
    }
  } catch (const YAML::Exception& error) {
    throw PreconditionError("{}:{}: invalid YAML or JSON: {}{}", file_name_, error.mark.line + 1,
                            split_string(error.msg, ':').front(), get_syntax_hint(text));
  }
  if (root_.IsNull())
    throw PreconditionError("{} is empty; expected a YAML or JSON document", file_name_);
}

void YamlReader::add_error(int line_number, const std::string& message) {
  if (errors_.size() < kMaxErrors) errors_.emplace_back(line_number, message);
}

void YamlReader::capture_errors(const YAML::Node& node, const std::function<void()>& read_node) {
  try {
    read_node();
  } catch (const PreconditionError& error) {
    add_error(get_line_number(node), error.what());
  }
}

void YamlReader::for_each_entry(const YAML::Node& parent, const char* field,
                                const std::function<void(const YAML::Node&)>& read_node) {
  const YAML::Node list_node = parent[field];
  if (!list_node || list_node.IsNull()) return;
  if (!list_node.IsSequence())
    return add_error(get_line_number(list_node), std::format("`{}` must be a list", field));
  for (const YAML::Node& entry : list_node) {
    if (++entry_count_ > kMaxEntries) {
      throw PreconditionError(
          "the file has over {} entries; use key ranges instead of single values",
          format_count(kMaxEntries));
    }
    capture_errors(entry, [&] { read_node(entry); });
  }
}

void YamlReader::expect_fields(const YAML::Node& node, std::string_view required_fields,
                               std::string_view optional_fields) {
  if (!node.IsMap())
    throw PreconditionError("expected a mapping with the fields {}",
                            replace_all(required_fields, " ", ", "));
  std::set<std::string, std::less<>> seen_fields;
  for (const auto& field : node) {
    const std::string& key = field.first.Scalar();
    if (key.empty() ||
        (!is_in_word_list(key, required_fields) && !is_in_word_list(key, optional_fields))) {
      // A typo such as "password:secret" makes the password part of the key, so `key` is printed
      // only if it looks like a field name.
      const bool is_safe_to_print =
          std::ranges::all_of(key, [](char character) { return character >= 'A'; });
      add_error(
          get_line_number(field.first),
          std::format(
              "unknown field{}; valid fields are {}", is_safe_to_print ? " `" + key + "`" : "",
              replace_all(trim_whitespace(std::format("{} {}", required_fields, optional_fields)),
                          " ", ", ")));
    } else if (!seen_fields.insert(key).second) {
      add_error(get_line_number(field.first), std::format("duplicate field `{}`", key));
    }
  }
  for (std::string_view key : split_string(required_fields, ' ')) {
    if (!seen_fields.contains(key)) throw PreconditionError("required field `{}` is missing", key);
  }
}

void YamlReader::throw_if_errors() {
  if (errors_.empty()) return;
  std::ranges::stable_sort(errors_, {}, [](auto& error_entry) { return error_entry.first; });
  errors_.erase(std::unique(errors_.begin(), errors_.end()), errors_.end());
  throw PreconditionError("{}", join_strings(errors_, "\n", [&](auto& error_entry) {
                            return std::format("{}:{}: {}", file_name_, error_entry.first,
                                               error_entry.second);
                          }));
}

std::string YamlReader::read_string(const YAML::Node& parent, const char* field) {
  if (parent[field].Scalar().empty())
    throw PreconditionError("`{}` must be a non-empty string", field);
  return parent[field].Scalar();
}

int YamlReader::read_integer(const YAML::Node& parent, const char* field, int min_value,
                             int max_value) {
  const std::string digits = parent[field].Scalar();
  int value = 0;
  const auto [parse_end, error] =
      std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error == std::errc() && *parse_end == '\0' && value >= min_value && value <= max_value)
    return value;
  throw PreconditionError("`{}` must be an integer from {} to {}, not '{:.20}'", field, min_value,
                          max_value, digits);
}

}  // namespace shunt::sharding
