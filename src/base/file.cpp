#include "base/file.h"

#include <array>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "base/units.h"

namespace shunt {

std::string read_text_file(const std::string& path, uint64_t max_bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 1 << 16> buffer{};
  while (file && text.size() <= max_bytes) {
    text.append(buffer.data(), file.read(buffer.data(), buffer.size()).gcount());
  }
  if (!file.is_open() || file.bad()) {
    throw PreconditionError("cannot read {}: {}", path, std::strerror(errno));
  }
  if (text.size() > max_bytes) {
    throw PreconditionError("{} exceeds the maximum file size of {}", path,
                            format_bytes(max_bytes));
  }
  if (text.contains('\0')) {
    throw PreconditionError(
        "{} is not UTF-8 text: it contains NUL bytes and may be UTF-16; convert it to UTF-8", path);
  }
  try {
    nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    throw PreconditionError(
        "{} is not UTF-8 text: it contains an invalid byte sequence; convert it to UTF-8", path);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

}  // namespace shunt
