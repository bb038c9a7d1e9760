#pragma once

#include <filesystem>
#include <fstream>

#include "base/strings.h"

namespace shunt {

// A uniquely named temporary directory. The destructor removes it recursively.
class TempDirectory {
 public:
  TempDirectory() { std::filesystem::create_directory(root_path_); }
  TempDirectory(const TempDirectory&) = delete;
  TempDirectory& operator=(const TempDirectory&) = delete;
  ~TempDirectory() { std::filesystem::remove_all(root_path_); }

  std::string get_path(const std::string& relative_path) const {
    return root_path_ / relative_path;
  }

  void write_file(const std::string& relative_path, const std::string& content) const {
    std::filesystem::create_directories((root_path_ / relative_path).parent_path());
    std::ofstream(root_path_ / relative_path, std::ios::binary) << content;
  }

  std::string read_file(const std::string& relative_path) const {
    std::ifstream file(root_path_ / relative_path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

 private:
  std::filesystem::path root_path_ =
      std::filesystem::temp_directory_path() / ("shunt-test-" + generate_random_token());
};

}  // namespace shunt
