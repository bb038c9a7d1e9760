#include "reindex/job/rejects.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <format>

namespace shunt::reindex {
namespace {

// The default file name includes the job's start time, so that jobs do not overwrite each other's
// file.
std::string get_rejects_path(ReindexContext& context) {
  const std::string& configured_path = context.options.rejects_file;
  return std::filesystem::absolute(
      configured_path.empty() ? std::format("shunt-rejected-{}.ndjson", context.get_start_time())
                              : configured_path);
}

}  // namespace

std::string format_rejection(const Document& document, const std::string& reason) {
  constexpr size_t kMaxSourceBytes = 256 << 10;
  std::string line = "{";
  append_key_fields(line, document.source_key, document.source_key.index);
  append_key_fields(line += R"(,"destination":{)", document.target_key, document.target_key.index);
  append_json_string(line += R"(},"reason":)", reason.substr(0, 2000));
  if (document.source_json.size() <= kMaxSourceBytes)
    line.append(R"(,"_source":)").append(document.source_json);
  return line + "}";
}

void check_rejects_file(ReindexContext& context) {
  const std::filesystem::path path = get_rejects_path(context);
  if (context.options.rejects_file.empty() ||
      (!is_directory(path) &&
       access((exists(path) ? path : path.parent_path()).c_str(), W_OK) == 0)) {
    return;
  }
  throw PreconditionError("cannot write the rejects file {}; pass a writable path to --rejects",
                          path.string());
}

std::optional<std::string> export_rejected_documents(ReindexContext& context) {
  std::string path = get_rejects_path(context);
  std::unique_ptr<FILE, int (*)(FILE*)> file(nullptr, std::fclose);
  auto check_io_result = [&](bool has_succeeded) {
    if (!has_succeeded) {
      throw NonRetryableError(
          "cannot write the rejects file {}: {}; pass a writable path to --rejects", path,
          std::strerror(errno));
    }
  };
  context.state_index.for_each_value("rejected", [&](const std::string& line) {
    if (!file) file.reset(std::fopen(path.c_str(), "w"));
    check_io_result(file && std::fprintf(file.get(), "%s\n", line.c_str()) > 0);
  });
  if (!file) return std::nullopt;
  check_io_result(std::fflush(file.get()) == 0 &&
                  (fsync(fileno(file.get())) == 0 || errno == EINVAL));
  return path;
}

}  // namespace shunt::reindex
