#include "cli/flags/credential_flags.h"

#include "base/error.h"
#include "base/file.h"

namespace shunt::cli {

std::string read_password(const std::string& path) {
  constexpr uint64_t kMaxFileBytes = 4096;
  std::string text = read_text_file(path, kMaxFileBytes);
  text.erase(0, text.find_first_not_of("\r\n"));
  text.erase(text.find_last_not_of("\r\n") + 1);
  if (text.find_first_of("\r\n") != std::string::npos) {
    throw PreconditionError(
        "password file {} has multiple lines; it must contain only the password, on one line",
        path);
  }
  return text;
}

void CredentialFlags::register_password_file_option(CLI::App& command) {
  add_option(
      command, "--password-file PATH", [this](const auto& path) { password = read_password(path); },
      "Read the password from this file instead of SHUNT_PASSWORD");
}

void CredentialFlags::register_options(CLI::App& command) {
  register_password_file_option(command);
  add_option(command, "--ca-file PATH", make_string_setter(ca_file),
             "Trust this certificate authority");
  add_flag(command, "--insecure", is_insecure, "Do not verify TLS certificates");
}

Url CredentialFlags::resolve_url(const CliContext& context, const std::string& argument) const {
  return add_default_password(context, Url::parse(context.get_unredacted_argument(argument)));
}

Url CredentialFlags::add_default_password(const CliContext& context, Url url) const {
  if (!url.password) url.password = password ? password : context.password;
  return url;
}

}  // namespace shunt::cli
