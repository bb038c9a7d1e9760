#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shunt {

// The percent-decoded components of a server URL, including its credentials.
struct Url {
  std::string scheme;
  std::string host;   // An IPv6 address is stored without brackets.
  uint16_t port = 0;  // The port is 0 if the URL does not specify one.
  std::string user;
  std::optional<std::string> password;
  std::string path;

  // Throws PreconditionError if `text` is invalid. The message omits `text`, which may contain a
  // password.
  static Url parse(const std::string& text);

  // Returns "host:port", with brackets around an IPv6 host.
  std::string get_address() const;
};

// Removes the password from `text` if it is a URL or a flag that ends in a URL. Any other text is
// returned unchanged.
std::string redact_password(std::string_view text);

std::string percent_encode(std::string_view text);

}  // namespace shunt
