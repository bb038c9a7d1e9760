#pragma once

#include "base/http_client.h"
#include "cli/parser/command.h"

namespace shunt::cli {

// Returns the password in the file at `path`. Throws PreconditionError if the file is unreadable or
// has more than one line.
std::string read_password(const std::string& path);

// The password and TLS flags of every command that connects to a server.
struct CredentialFlags {
  std::optional<std::string> password;
  std::string ca_file;
  bool is_insecure = false;

  void register_options(CLI::App& command);
  void register_password_file_option(CLI::App& command);

  // Parses the URL in `argument`. Its password comes from the URL itself, --password-file or
  // SHUNT_PASSWORD, in that order of precedence.
  Url resolve_url(const CliContext& context, const std::string& argument) const;
  Url add_default_password(const CliContext& context, Url url) const;
  TlsOptions get_tls_options() const { return {ca_file, !is_insecure}; }
};

}  // namespace shunt::cli
