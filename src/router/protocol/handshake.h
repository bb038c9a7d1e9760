#pragma once

#include "router/protocol/packet.h"

// The packets of MySQL's connection phase, for both the client and the server side. The parse
// functions throw ProtocolError.
namespace shunt::router {

// These are MySQL's CLIENT_* capability flags.
constexpr uint32_t kClientFoundRows = 2;
constexpr uint32_t kClientConnectWithDb = 8;
constexpr uint32_t kClientIgnoreSpace = 0x100;
constexpr uint32_t kClientProtocol41 = 0x200;
constexpr uint32_t kClientInteractive = 0x400;
constexpr uint32_t kClientSsl = 0x800;
constexpr uint32_t kClientMultiStatements = 0x10000;
constexpr uint32_t kClientPluginAuth = 0x80000;
constexpr uint32_t kClientPluginAuthLenencData = 0x200000;
// The numeric flags are CLIENT_LONG_PASSWORD, CLIENT_LONG_FLAG, CLIENT_TRANSACTIONS,
// CLIENT_SECURE_CONNECTION, CLIENT_MULTI_RESULTS and CLIENT_PS_MULTI_RESULTS.
constexpr uint32_t kBasicCapabilities = 1 | 4 | 0x2000 | 0x8000 | 0x20000 | 0x40000 |
                                        kClientProtocol41 | kClientPluginAuth |
                                        kClientConnectWithDb;

constexpr std::string_view kNativePassword = "mysql_native_password";
constexpr std::string_view kSha2Password = "caching_sha2_password";
constexpr size_t kNonceSize = 20;

struct ServerHandshake {
  std::string server_version;
  uint32_t connection_id = 0;
  std::string nonce;
  uint32_t capabilities = 0;
  std::string auth_plugin;

  static ServerHandshake parse(std::string_view payload);
  std::string to_payload() const;
};

struct HandshakeResponse {
  uint32_t capabilities = 0;
  uint16_t collation = 0;
  std::string user;
  std::string auth_response;
  std::string database;
  std::string auth_plugin;

  // If `payload` is a TLS request, only `capabilities` and `collation` are set.
  static HandshakeResponse parse(std::string_view payload);
  // Parses the `body` of COM_CHANGE_USER from the client that sent this handshake response.
  HandshakeResponse parse_change_user(std::string_view body) const;
  std::string build_tls_request() const;
  std::string to_payload() const;
};

std::string generate_nonce();
// Returns the challenge response for `password` and `nonce`. `auth_plugin` is kNativePassword or
// kSha2Password.
std::string compute_auth_response(std::string_view password, std::string_view auth_plugin,
                                  std::string_view nonce);
// Compares `lhs` and `rhs` in constant time.
bool is_same_auth_response(std::string_view lhs, std::string_view rhs);
// Encrypts `password` with the server's RSA key `public_key_pem`, for the full authentication of
// caching_sha2_password.
std::string encrypt_password(std::string_view password, std::string_view nonce,
                             std::string_view public_key_pem);

}  // namespace shunt::router
