#pragma once

#include <string>
#include <string_view>

namespace shunt {

// Returns the SHA-256 digest of `bytes` as 64 lowercase hexadecimal digits.
std::string compute_sha256_hex(std::string_view bytes);

}  // namespace shunt
