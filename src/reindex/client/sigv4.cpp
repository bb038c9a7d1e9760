#include "reindex/client/sigv4.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <format>
#include <map>

#include "base/error.h"
#include "base/sha256.h"
#include "base/strings.h"

namespace shunt::reindex {
namespace {

using Sha256Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

const unsigned char* to_byte_pointer(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string to_lowercase_hex(const Sha256Digest& digest) {
  return to_lowercase(to_hex(std::string(std::from_range, digest)));
}

template <typename Key>
Sha256Digest compute_hmac(const Key& key, std::string_view text) {
  Sha256Digest digest{};
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), to_byte_pointer(text), text.size(),
       digest.data(), nullptr);
  return digest;
}

// Sorts the parameters of `query` by name. Each must already be percent-encoded and have a value.
std::string build_canonical_query(std::string_view query) {
  auto parameters = split_string(query, '&');
  std::ranges::sort(parameters, {},
                    [](auto parameter) { return parameter.substr(0, parameter.find('=')); });
  return join_strings(parameters, "&");
}

}  // namespace

std::vector<std::string> sign_request(const AwsCredentials& credentials, const std::string& host,
                                      const HttpRequest& request, std::time_t signing_time) {
  const std::string timestamp = std::format(
      "{:%Y%m%dT%H%M%SZ}", std::chrono::sys_seconds(std::chrono::seconds(signing_time)));
  const std::string credential_scope = std::format("{}/{}/{}/aws4_request", timestamp.substr(0, 8),
                                                   credentials.region, credentials.service);
  std::map<std::string, std::string> signed_headers = {{"host", host}, {"x-amz-date", timestamp}};
  if (!credentials.session_token.empty())
    signed_headers["x-amz-security-token"] = credentials.session_token;
  std::vector<std::string> headers;
  for (const auto& [name, value] : signed_headers) headers.push_back(name + ":" + value);
  const std::string signed_header_names =
      join_strings(signed_headers, ";", [](const auto& header) { return header.first; });

  auto path_and_query = split_string(request.target, '?');
  const std::string canonical_request = std::format(
      "{}\n{}\n{}\n{}\n\n{}\n{}", request.method,
      join_strings(split_string(path_and_query[0], '/'), "/", percent_encode),
      path_and_query.size() > 1 ? build_canonical_query(path_and_query[1]) : "",
      join_strings(headers, "\n"), signed_header_names, compute_sha256_hex(request.body));
  Sha256Digest signing_key =
      compute_hmac("AWS4" + credentials.secret_access_key, timestamp.substr(0, 8));
  for (const std::string& scope_component : {credentials.region, credentials.service})
    signing_key = compute_hmac(signing_key, scope_component);
  Sha256Digest signature =
      compute_hmac(compute_hmac(signing_key, "aws4_request"),
                   std::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", timestamp, credential_scope,
                               compute_sha256_hex(canonical_request)));
  headers.push_back(std::format(
      "Authorization: AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
      credentials.access_key_id, credential_scope, signed_header_names,
      to_lowercase_hex(signature)));
  return headers;
}

}  // namespace shunt::reindex
