#include "cli/flags/toolkit_file.h"

#include <toml++/toml.h>

#include <charconv>
#include <filesystem>
#include <format>
#include <sstream>

#include "base/file.h"
#include "base/strings.h"
#include "base/suggestion.h"
#include "cli/parser/command.h"

namespace shunt::cli {
namespace {

constexpr size_t kMaxToolkitFileBytes = 2 << 20;

constexpr std::string_view kToolkitKeys =
    "basic.host basic.port basic.user basic.password basic.db basic.table basic.batch_size "
    "basic.max_workers dml.sql dml.savepoint dml.execute dml.by_id.start_rowid dml.by_id.end_rowid "
    "dml.by_time.split_column dml.by_time.split_column_precision dml.by_time.split_interval "
    "dml.by_time.start_time dml.by_time.end_time dml.chunk_update.chunk_size flashback.until_time "
    "flashback.override";

void flatten_table(const toml::table& table, const std::string& key_prefix, const std::string& path,
                   std::map<std::string, std::string>& values) {
  for (const auto& [name, node] : table) {
    const std::string key = key_prefix + to_lowercase(name.str());
    if (node.is_table()) {
      flatten_table(*node.as_table(), key + ".", path, values);
      continue;
    }
    std::ostringstream value_stream;
    if (node.is_string()) {
      value_stream << node.as_string()->get();
    } else if (node.is_integer()) {
      value_stream << node.as_integer()->get();
    } else {
      value_stream << toml::node_view(node);
    }
    const bool is_known_key = is_in_word_list(key, kToolkitKeys);
    if (!is_known_key || node.is_array() || !values.emplace(key, value_stream.str()).second) {
      const auto known_keys = split_string(kToolkitKeys, ' ');
      throw PreconditionError(
          "{}, line {}: {} is not a tidb-toolkit setting, or has multiple values{}", path,
          node.source().begin.line, key,
          is_known_key ? "" : format_suggestion(key, {known_keys.begin(), known_keys.end()}));
    }
  }
}

}  // namespace

ToolkitFile::ToolkitFile(const std::string& path) : path_(path) {
  try {
    flatten_table(toml::parse(read_text_file(path, kMaxToolkitFileBytes)), "", path, values_);
  } catch (const toml::parse_error& error) {
    // The description is truncated at ", saw", because the input quoted there may be the password.
    const std::string_view description = error.description();
    throw PreconditionError("{}, line {}: invalid TOML: {}", path, error.source().begin.line,
                            description.substr(0, description.find(", saw")));
  }
}

std::string ToolkitFile::get_value(const std::string& key) const {
  auto it = values_.find(key);
  return it == values_.end()       ? ""
         : key == "basic.password" ? it->second
                                   : std::string(trim_whitespace(it->second));
}

std::string ToolkitFile::get_required_value(const std::string& key) const {
  if (get_value(key).empty())
    throw PreconditionError("{} is missing the required key {}", path_, key);
  return get_value(key);
}

bool ToolkitFile::is_true(const std::string& key) const {
  apply_value(key, [](const std::string& value) {
    if (!is_in_word_list(to_lowercase(value), "true false"))
      throw PreconditionError("expected true or false, got '{}'", value);
  });
  return to_lowercase(get_value(key)) == "true";
}

Url ToolkitFile::build_url() const {
  Url url{.scheme = "mysql",
          .host = get_required_value("basic.host"),
          .port = 4000,
          .user = get_required_value("basic.user"),
          .path = "/" + get_value("basic.db")};
  apply_value("basic.port", [&](auto& port) {
    url.port = static_cast<uint16_t>(parse_integer(port, 1, UINT16_MAX));
  });
  apply_value("basic.password", [&](auto& password) { url.password = password; });
  return url;
}

std::string ToolkitFile::get_savepoint_path() const {
  const std::string configured_path = get_value("dml.savepoint");
  return configured_path.empty()
             ? std::format("{}_{}.savepoint", build_url().host, build_url().port)
             : configured_path;
}

std::string parse_id(const std::string& text) {
  auto parse_integer = [&](auto value) {
    auto [parse_end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && parse_end == text.data() + text.size())
      return std::to_string(value);
    throw PreconditionError("'{}' is not a valid id; expected a 64-bit decimal integer",
                            text.substr(0, 40));
  };
  return text.starts_with('-') ? parse_integer(int64_t{}) : parse_integer(uint64_t{});
}

std::string read_savepoint(const std::string& path) {
  if (!std::filesystem::exists(path)) return {};
  const std::string text(trim_whitespace(read_text_file(path, 1024)));
  try {
    return text.empty() ? "" : parse_id(text);
  } catch (const PreconditionError& error) {
    throw PreconditionError("invalid savepoint file {}: {}", path, error.what());
  }
}

}  // namespace shunt::cli
