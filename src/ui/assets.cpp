#include "ui/assets.h"

namespace shunt::ui {

std::optional<HttpServerResponse> find_static_asset(const std::string& path) {
  static const std::map<std::string, std::string_view> content_by_path = {
#include "static_files.inc"
  };
  const auto file_it = content_by_path.find(path == "/" ? "/index.html" : path);
  if (file_it == content_by_path.end()) return std::nullopt;
  const std::string extension = file_it->first.substr(file_it->first.rfind('.') + 1);
  return HttpServerResponse{
      .content_type = "text/" + (extension == "js" ? "javascript" : extension) + "; charset=utf-8",
      .body = std::string(file_it->second)};
}

}  // namespace shunt::ui
