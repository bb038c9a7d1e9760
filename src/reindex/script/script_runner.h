#pragma once

#include <condition_variable>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "reindex/model/document.h"
#include "reindex/model/options.h"
#include "reindex/script/script_engine.h"

namespace shunt::reindex {

// Returns true if `path` has the extension of a JavaScript module (.js or .cjs).
bool is_module_path(const std::string& path);

// Runs the user's mutators, filters and comparator. It starts no ScriptEngine if there are no
// scripts. If a script fails, the method throws PreconditionError with the script's file and line
// and the name of its input. Thread-safe.
class ScriptRunner {
 public:
  // `start_time_ms` is the Unix time that `Date` reports to scripts as the current time.
  ScriptRunner(ScriptOptions options, int64_t start_time_ms);

  bool has_data_mutators() const { return mutator_types_.contains("data"); }
  // Returns a digest of the scripts, the modules that they require, and ScriptOptions::arguments.
  const std::string& get_digest() const { return digest_; }

  // Runs the data mutators, which update `target_key`, `source_json` and `is_dropped` of each
  // document in `page`. All documents must have the same `target_key.index` on entry.
  void mutate_documents(Page& page);
  // The mutate and accepts methods below take the server's metadata plus a "name" member. The
  // mutate methods return std::nullopt if a mutator drops the resource.
  std::optional<nlohmann::json> mutate_index(nlohmann::json index);
  std::optional<nlohmann::json> mutate_template(nlohmann::json body);
  bool accepts_index(const nlohmann::json& index);
  bool accepts_type(const nlohmann::json& type);
  void sort_indices(std::vector<std::string>& indices);

 private:
  class EngineLease;

  std::unique_ptr<ScriptEngine> start_engine(std::string* mutator_types = nullptr) const;
  std::string call_function(const char* function_name, const std::string& argument,
                            const std::string& input_description);
  std::optional<nlohmann::json> mutate_resource(const char* function_name,
                                                const nlohmann::json& body);
  void mutate_batch(Page& page, size_t begin_index, size_t end_index);

  const ScriptOptions options_;
  nlohmann::json runtime_config_;
  std::set<std::string> mutator_types_;
  std::string digest_;

  std::mutex mutex_;
  std::condition_variable engine_available_;
  std::vector<std::unique_ptr<ScriptEngine>> idle_engines_;
  size_t engine_count_ = 0;
};

}  // namespace shunt::reindex
