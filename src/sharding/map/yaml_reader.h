#pragma once

#include <yaml-cpp/yaml.h>

#include <functional>

#include "base/error.h"

namespace shunt::sharding {

// Reads a YAML or JSON file and accumulates validation errors, so that one run reports all of
// them. Its own error messages never include a field's value, which could be a password.
class YamlReader {
 public:
  // Parses `text`. `file_name` prefixes the error messages. Throws PreconditionError unless `text`
  // is exactly one non-empty YAML or JSON document.
  YamlReader(const std::string& text, std::string file_name);

  const YAML::Node& get_root() const { return root_; }
  static int get_line_number(const YAML::Node& node) { return node.Mark().line + 1; }

  void add_error(int line_number, const std::string& message);
  // Calls `read_node`, and records a PreconditionError from it as an error at the line of `node`.
  void capture_errors(const YAML::Node& node, const std::function<void()>& read_node);
  // Calls `read_node` for each entry of the list `parent[field]`, as capture_errors() does. A
  // missing or null list counts as empty.
  void for_each_entry(const YAML::Node& parent, const char* field,
                      const std::function<void(const YAML::Node&)>& read_node);
  // Records an error for each unknown or duplicate field of `node`. `required_fields` and
  // `optional_fields` are space-separated names. Throws PreconditionError if `node` is not a
  // mapping or lacks a required field.
  void expect_fields(const YAML::Node& node, std::string_view required_fields,
                     std::string_view optional_fields);
  // Throws a PreconditionError with one line for each recorded error, if there are any.
  void throw_if_errors();

  // These return `parent[field]`. They throw PreconditionError if the string is empty, or if the
  // integer is malformed or outside [`min_value`, `max_value`].
  static std::string read_string(const YAML::Node& parent, const char* field);
  static int read_integer(const YAML::Node& parent, const char* field, int min_value,
                          int max_value);

 private:
  std::string file_name_;
  YAML::Node root_;
  std::vector<std::pair<int, std::string>> errors_;
  size_t entry_count_ = 0;
};

}  // namespace shunt::sharding
