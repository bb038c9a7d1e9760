#pragma once

#include <map>
#include <string>

#include "base/error.h"
#include "base/url.h"

namespace shunt::cli {

// A parsed tidb-toolkit configuration file in TOML format.
class ToolkitFile {
 public:
  ToolkitFile() = default;
  // Throws PreconditionError if the file is invalid. An unknown key is an error too, because
  // ignoring a misspelled bound would make a DELETE affect more rows.
  explicit ToolkitFile(const std::string& path);

  // Returns the value of a dotted `key`, such as "dml.by_id.start_rowid", or an empty string if the
  // key is absent. Numbers, dates and booleans are converted to strings.
  std::string get_value(const std::string& key) const;
  std::string get_required_value(const std::string& key) const;
  bool is_true(const std::string& key) const;

  // Calls `callback` with the value of `key`, if it is set. A PreconditionError from `callback` is
  // rethrown with the file path and `key` prepended.
  template <typename Callback>
  void apply_value(const std::string& key, Callback callback) const {
    try {
      if (const std::string value = get_value(key); !value.empty()) callback(value);
    } catch (const PreconditionError& error) {
      throw PreconditionError("{}: {}: {}", path_, key, error.what());
    }
  }

  Url build_url() const;
  // Returns the path of the savepoint file that tidb-toolkit uses for this configuration.
  std::string get_savepoint_path() const;

 private:
  std::string path_;
  std::map<std::string, std::string> values_;
};

// Parses `text` as a signed or unsigned 64-bit decimal integer and returns its normalized form.
// Throws PreconditionError if it is invalid.
std::string parse_id(const std::string& text);

// Returns the id in the savepoint file at `path`, or an empty string if the file is missing or
// empty. Throws PreconditionError if the content is not an id.
std::string read_savepoint(const std::string& path);

}  // namespace shunt::cli
