#include "router/protocol/handshake.h"

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/rsa.h>

#include "router/protocol/messages.h"

namespace shunt::router {
namespace {

unsigned char* get_byte_pointer(std::string& bytes) {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

std::string compute_digest(const EVP_MD* digest_algorithm, std::string_view input) {
  std::string digest(EVP_MD_get_size(digest_algorithm), '\0');
  EVP_Digest(input.data(), input.size(), get_byte_pointer(digest), nullptr, digest_algorithm,
             nullptr);
  return digest;
}

std::string xor_with_mask(std::string bytes, std::string_view mask) {
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<char>(bytes[i] ^ mask[i % mask.size()]);
  }
  return bytes;
}

}  // namespace

ServerHandshake ServerHandshake::parse(std::string_view payload) {
  PayloadReader reader(payload);
  if (const uint64_t protocol_version = reader.read_integer(1); protocol_version != 10) {
    throw ProtocolError("the peer is not a MySQL server: its protocol version is {}, expected 10",
                        protocol_version);
  }
  ServerHandshake handshake{std::string(reader.read_null_terminated()),
                            reader.read_fixed_integer<uint32_t>(),
                            std::string(reader.read_bytes(8))};
  reader.read_bytes(1);
  handshake.capabilities = reader.read_fixed_integer<uint16_t>();
  reader.read_bytes(3);
  handshake.capabilities |= uint32_t{reader.read_fixed_integer<uint16_t>()} << 16;
  reader.read_bytes(11);
  handshake.nonce += reader.read_bytes(kNonceSize - 8);
  reader.read_bytes(1);
  handshake.auth_plugin = reader.read_null_terminated();
  return handshake;
}

std::string ServerHandshake::to_payload() const {
  constexpr int kUtf8mb4 = 45;
  PayloadWriter writer;
  writer.write_integer(10, 1)
      .write_null_terminated(server_version)
      .write_integer(connection_id, 4)
      .write_null_terminated(nonce.substr(0, 8));
  writer.write_integer(capabilities, 2).write_integer(kUtf8mb4, 1).write_integer(kAutocommit, 2);
  writer.write_integer(capabilities >> 16, 2).write_integer(kNonceSize + 1, 1).write_integer(0, 10);
  return writer.write_null_terminated(nonce.substr(8)).write_null_terminated(auth_plugin).payload;
}

HandshakeResponse HandshakeResponse::parse(std::string_view payload) {
  PayloadReader reader(payload);
  HandshakeResponse response{reader.read_fixed_integer<uint32_t>()};
  if ((response.capabilities & kClientProtocol41) == 0)
    throw ProtocolError(
        "the client does not support protocol 4.1 (CLIENT_PROTOCOL_41); upgrade the client");
  reader.read_bytes(4);
  response.collation = reader.read_fixed_integer<uint8_t>();
  reader.read_bytes(23);
  if (reader.get_remaining_bytes().empty()) return response;
  response.user = reader.read_null_terminated();
  response.auth_response = reader.read_bytes(
      (response.capabilities & kClientPluginAuthLenencData) != 0 ? reader.read_lenenc_integer()
                                                                 : reader.read_integer(1));
  if ((response.capabilities & kClientConnectWithDb) != 0)
    response.database = reader.read_null_terminated();
  response.auth_plugin = (response.capabilities & kClientPluginAuth) != 0
                             ? reader.read_null_terminated()
                             : kNativePassword;
  return response;
}

HandshakeResponse HandshakeResponse::parse_change_user(std::string_view body) const {
  PayloadReader reader(body);
  HandshakeResponse new_response{capabilities, collation,
                                 std::string(reader.read_null_terminated())};
  new_response.auth_response = reader.read_bytes(reader.read_integer(1));
  new_response.database = reader.read_null_terminated();
  if (!reader.get_remaining_bytes().empty())
    new_response.collation = reader.read_fixed_integer<uint16_t>();
  new_response.auth_plugin =
      reader.get_remaining_bytes().empty() ? kNativePassword : reader.read_null_terminated();
  return new_response;
}

std::string HandshakeResponse::build_tls_request() const {
  PayloadWriter writer;
  writer.write_integer(capabilities, 4).write_integer(1 << 30, 4).write_integer(collation, 1);
  return writer.write_integer(0, 23).payload;
}

std::string HandshakeResponse::to_payload() const {
  PayloadWriter writer{build_tls_request()};
  return writer.write_null_terminated(user)
      .write_lenenc_string(auth_response)
      .write_null_terminated(database)
      .write_null_terminated(auth_plugin)
      .payload;
}

std::string generate_nonce() {
  std::string nonce(kNonceSize, '\0');
  if (RAND_bytes(get_byte_pointer(nonce), kNonceSize) != 1)
    throw RetryableError("RAND_bytes failed to generate the authentication nonce");
  // The nonce is restricted to printable ASCII, since some clients treat it as a C string.
  for (char& character : nonce)
    character = static_cast<char>('%' + static_cast<unsigned char>(character) % 90);
  return nonce;
}

std::string compute_auth_response(std::string_view password, std::string_view auth_plugin,
                                  std::string_view nonce) {
  if (password.empty()) return "";
  const bool is_native_plugin = auth_plugin == kNativePassword;
  const EVP_MD* digest_algorithm = is_native_plugin ? EVP_sha1() : EVP_sha256();
  const std::string password_hash = compute_digest(digest_algorithm, password);
  std::string salted_hash = compute_digest(digest_algorithm, password_hash);
  salted_hash.insert(is_native_plugin ? 0 : salted_hash.size(), nonce);
  return xor_with_mask(password_hash, compute_digest(digest_algorithm, salted_hash));
}

bool is_same_auth_response(std::string_view lhs, std::string_view rhs) {
  return lhs.size() == rhs.size() && CRYPTO_memcmp(lhs.data(), rhs.data(), lhs.size()) == 0;
}

std::string encrypt_password(std::string_view password, std::string_view nonce,
                             std::string_view public_key_pem) {
  const std::shared_ptr<BIO> pem_buffer(
      BIO_new_mem_buf(public_key_pem.data(), static_cast<int>(public_key_pem.size())), BIO_free);
  const std::shared_ptr<EVP_PKEY> public_key(
      PEM_read_bio_PUBKEY(pem_buffer.get(), nullptr, nullptr, nullptr), EVP_PKEY_free);
  if (!public_key) throw ProtocolError("cannot parse the server's RSA public key as PEM");
  const std::shared_ptr<EVP_PKEY_CTX> cipher_context(EVP_PKEY_CTX_new(public_key.get(), nullptr),
                                                     EVP_PKEY_CTX_free);
  std::string plaintext = xor_with_mask(std::string(password) + '\0', nonce);
  size_t ciphertext_size = EVP_PKEY_get_size(public_key.get());
  std::string ciphertext(ciphertext_size, '\0');
  if (EVP_PKEY_encrypt_init(cipher_context.get()) != 1 ||
      EVP_PKEY_CTX_set_rsa_padding(cipher_context.get(), RSA_PKCS1_OAEP_PADDING) != 1 ||
      EVP_PKEY_encrypt(cipher_context.get(), get_byte_pointer(ciphertext), &ciphertext_size,
                       get_byte_pointer(plaintext), plaintext.size()) != 1) {
    throw ProtocolError("cannot encrypt the password with the server's RSA public key");
  }
  return ciphertext;
}

}  // namespace shunt::router
