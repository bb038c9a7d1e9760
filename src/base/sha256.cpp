#include "base/sha256.h"

#include <openssl/sha.h>

#include "base/strings.h"

namespace shunt {

std::string compute_sha256_hex(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return to_lowercase(to_hex(digest));
}

}  // namespace shunt
