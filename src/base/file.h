#pragma once

#include <cstdint>
#include <string>

namespace shunt {

// Returns the content of the UTF-8 file at `path`, without a byte order mark. Throws
// PreconditionError if the file cannot be read, has another encoding, or is larger than
// `max_bytes`.
std::string read_text_file(const std::string& path, uint64_t max_bytes);

}  // namespace shunt
