#include "reindex/script/script_runner.h"

#include <algorithm>
#include <filesystem>
#include <span>
#include <thread>

#include "base/error.h"
#include "base/sha256.h"
#include "base/strings.h"
#include "reindex/script/number_literals.h"

namespace shunt::reindex {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

std::string resolve_script_path(const std::string& path) {
  if (!fs::exists(path)) throw PreconditionError("script path {} does not exist", path);
  return fs::canonical(path);
}

std::vector<std::string> list_module_files(const std::string& path) {
  if (!fs::is_directory(path)) return {resolve_script_path(path)};
  std::vector<std::string> files;
  for (const auto& entry : fs::directory_iterator(resolve_script_path(path))) {
    const fs::path& file = entry.path();
    if (is_module_path(file) && !file.filename().string().starts_with('.')) files.push_back(file);
  }
  if (files.empty())
    throw PreconditionError("mutator directory {} contains no .js or .cjs file", path);
  std::ranges::sort(files);
  return files;
}

json build_filter_config(const std::string& filter) {
  return is_module_path(filter) ? json{{"path", resolve_script_path(filter)}}
                                : json{{"pattern", filter}};
}

// Updates `target_key` from `mutation_result`, whose format mutateDocuments() in runtime.js
// defines.
void update_target_key(DocumentKey& target_key, const json& mutation_result) {
  target_key.index = mutation_result[1];
  if (mutation_result.size() > 2)
    target_key = {mutation_result[1], mutation_result[2], mutation_result[3], mutation_result[4],
                  mutation_result[5]};
}

}  // namespace

bool is_module_path(const std::string& path) {
  return to_lowercase(path).ends_with(".js") || to_lowercase(path).ends_with(".cjs");
}

// Holds one pooled ScriptEngine for the duration of a call. Each engine compiles the scripts itself
// and has its own heap, so the pool is small and grows only when all engines are in use.
class ScriptRunner::EngineLease {
 public:
  explicit EngineLease(ScriptRunner& runner) : runner_(runner) {
    const size_t max_engine_count = std::clamp(std::thread::hardware_concurrency() / 2, 1U, 3U);
    std::unique_lock lock(runner.mutex_);
    if (runner.idle_engines_.empty() && runner.engine_count_ < max_engine_count) {
      runner.idle_engines_.push_back(runner.start_engine());
      ++runner.engine_count_;
    }
    runner.engine_available_.wait(lock, [&] { return !runner.idle_engines_.empty(); });
    engine_ = std::move(runner.idle_engines_.back());
    runner.idle_engines_.pop_back();
  }
  EngineLease(const EngineLease&) = delete;
  EngineLease& operator=(const EngineLease&) = delete;
  ~EngineLease() {
    std::lock_guard lock(runner_.mutex_);
    runner_.idle_engines_.push_back(std::move(engine_));
    runner_.engine_available_.notify_one();
  }
  ScriptEngine* operator->() const { return engine_.get(); }

 private:
  ScriptRunner& runner_;
  std::unique_ptr<ScriptEngine> engine_;
};

ScriptRunner::ScriptRunner(ScriptOptions options, int64_t start_time_ms)
    : options_(std::move(options)),
      runtime_config_({{"clock", start_time_ms}, {"mutators", json::array()}}) {
  for (const std::string& path : options_.mutator_paths) {
    for (const std::string& file : list_module_files(path))
      runtime_config_["mutators"].push_back(file);
  }
  for (auto [kind, filter] :
       {std::pair("index", &options_.index_filter), std::pair("type", &options_.type_filter)}) {
    if (!filter->empty()) runtime_config_["filters"][kind] = build_filter_config(*filter);
  }
  if (!options_.comparator_path.empty())
    runtime_config_["comparator"] = resolve_script_path(options_.comparator_path);
  if (options_.mutator_paths.empty() && runtime_config_.size() == 2) return;

  runtime_config_["args"] = options_.arguments;
  std::string mutator_types;
  idle_engines_.push_back(start_engine(&mutator_types));
  engine_count_ = 1;
  mutator_types_ = json::parse(mutator_types).get<std::set<std::string>>();
  digest_ = compute_sha256_hex(idle_engines_.front()->get_digest() + options_.arguments.dump())
                .substr(0, 16);
}

std::unique_ptr<ScriptEngine> ScriptRunner::start_engine(std::string* mutator_types) const {
  auto engine = std::make_unique<ScriptEngine>(options_.timeout);
  try {
    std::string response = engine->call_function("configureRuntime", runtime_config_.dump());
    if (mutator_types != nullptr) *mutator_types = std::move(response);
  } catch (const ScriptError& error) {
    throw PreconditionError("{}", error.what());
  }
  return engine;
}

void ScriptRunner::mutate_documents(Page& page) {
  // Small batches keep garbage in the young generation, which limits the JavaScript heap size.
  constexpr size_t kBatchBytes = 128 << 10;
  if (!has_data_mutators()) return;
  const std::vector<Document>& documents = page.documents;
  for (size_t begin_index = 0, end_index = 0; begin_index < documents.size();
       begin_index = end_index) {
    for (size_t batch_bytes = 0; end_index < documents.size() && batch_bytes < kBatchBytes;
         ++end_index) {
      batch_bytes += documents[end_index].source_json.size();
    }
    mutate_batch(page, begin_index, end_index);
  }
}

void ScriptRunner::mutate_batch(Page& page, size_t begin_index, size_t end_index) {
  const std::span documents(page.documents.data() + begin_index, end_index - begin_index);
  std::string payload = "[";
  append_json_string(payload, documents.front().target_key.index);
  for (const Document& document : documents) {
    const DocumentKey& target_key = document.target_key;
    for (const auto* key_field :
         {&target_key.type, &target_key.id, &target_key.routing, &target_key.parent}) {
      append_json_string(payload += ',', *key_field);
    }
  }
  payload += ']';
  for (const Document& document : documents)
    append_script_input(payload += '\n', document.source_json);

  {
    const EngineLease engine(*this);
    try {
      payload = engine->call_function("mutateDocuments", payload);
    } catch (const ScriptError& error) {
      const DocumentKey& source_key =
          documents[std::min(engine->get_document_index(), documents.size() - 1)].source_key;
      throw PreconditionError("{} (document {} of {})", error.what(), source_key.id,
                              source_key.index);
    }
  }

  const auto lines = split_string(payload, '\n');
  const json mutation_results = json::parse(lines.front());
  size_t line_index = 0;
  for (size_t i = 0; i < documents.size(); ++i) {
    Document& document = documents[i];
    const json& mutation_result = mutation_results.at(i);
    document.is_dropped = mutation_result.is_null();
    if (mutation_result.is_array()) update_target_key(document.target_key, mutation_result);
    if ((mutation_result.is_array() ? mutation_result[0] : mutation_result) == 1) {
      document.source_json = page.buffers.emplace_back(
          restore_number_literals(document.source_json, lines.at(++line_index)));
    }
  }
}

std::string ScriptRunner::call_function(const char* function_name, const std::string& argument,
                                        const std::string& input_description) {
  try {
    return EngineLease(*this)->call_function(function_name, argument);
  } catch (const ScriptError& error) {
    throw PreconditionError("{} ({})", error.what(), input_description);
  }
}

std::optional<json> ScriptRunner::mutate_resource(const char* function_name, const json& body) {
  const std::string original_json = body.dump();
  std::string script_input;
  append_script_input(script_input, original_json);
  json result = json::parse(restore_number_literals(
      original_json, call_function(function_name, script_input, body.at("name"))));
  if (result.is_null()) return std::nullopt;
  return std::make_optional(std::move(result));
}

std::optional<json> ScriptRunner::mutate_index(json index) {
  return mutator_types_.contains("index") ? mutate_resource("mutateIndex", index)
                                          : std::make_optional(std::move(index));
}

std::optional<json> ScriptRunner::mutate_template(json body) {
  return mutator_types_.contains("template") ? mutate_resource("mutateTemplate", body)
                                             : std::make_optional(std::move(body));
}

bool ScriptRunner::accepts_index(const json& index) {
  return options_.index_filter.empty() ||
         call_function("filterIndex", index.dump(), index.at("name")) == "true";
}

bool ScriptRunner::accepts_type(const json& type) {
  return options_.type_filter.empty() ||
         call_function("filterType", type.dump(), type.at("name")) == "true";
}

void ScriptRunner::sort_indices(std::vector<std::string>& indices) {
  if (options_.comparator_path.empty()) return;
  indices = json::parse(call_function("sortIndices", json(indices).dump(), "sorting the indices"));
}

}  // namespace shunt::reindex
