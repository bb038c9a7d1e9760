#include <algorithm>

#include "base/strings.h"
#include "cli/flags/reindex_flags.h"

namespace shunt::cli {
namespace {

// Returns the trimmed `text` for use in an HTTP header. Throws PreconditionError if it contains
// whitespace or non-printable characters, because a line break would terminate the header.
std::string validate_header_value(const std::string& text, const std::string& value_name) {
  std::string header_value(trim_whitespace(text));
  if (std::ranges::all_of(header_value,
                          [](char character) { return character > ' ' && character < 127; }))
    return header_value;
  throw PreconditionError("{} must contain only printable ASCII characters, without whitespace",
                          value_name);
}

std::optional<std::string> get_environment_variable(std::string name) {
  std::ranges::transform(name, name.begin(),
                         [](char character) { return std::toupper(character); });
  const char* value = std::getenv(name.c_str());
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

}  // namespace

reindex::Endpoint ClusterFlags::build_endpoint(const CliContext& context,
                                               const CredentialFlags& shared_credentials) const {
  if (address.empty()) throw UsageError("--{} is required", flag_name);
  const std::string unredacted_address = context.get_unredacted_argument(address);
  reindex::Endpoint endpoint{
      Url::parse(unredacted_address.contains("://") ? unredacted_address
                                                    : "http://" + unredacted_address),
      shared_credentials.get_tls_options()};
  Url& url = endpoint.url;
  if (url.scheme != "http" && url.scheme != "https") {
    throw PreconditionError("--{} has the unsupported scheme '{}'; expected http:// or https://",
                            flag_name, url.scheme);
  }
  if (url.port == 0) url.port = url.scheme == "http" ? 9200 : 443;
  if (!url.password)
    url.password =
        password ? password : get_environment_variable("shunt_" + flag_name + "_password");
  url = shared_credentials.add_default_password(context, url);
  if (!ca_file.empty()) endpoint.tls_options.ca_file = ca_file;

  const auto effective_api_key =
      api_key ? api_key : get_environment_variable("shunt_" + flag_name + "_api_key");
  endpoint.api_key =
      validate_header_value(effective_api_key.value_or(""), "the API key for --" + flag_name);
  if (!aws_region.empty()) {
    auto get_aws_variable = [](const char* suffix) {
      return validate_header_value(
          get_environment_variable(std::string("AWS_") + suffix).value_or(""),
          std::string("AWS_") + suffix);
    };
    endpoint.aws_credentials = {
        .region = validate_header_value(aws_region, "--" + flag_name + "-aws-region"),
        .access_key_id = get_aws_variable("ACCESS_KEY_ID"),
        .secret_access_key = get_aws_variable("SECRET_ACCESS_KEY"),
        .session_token = get_aws_variable("SESSION_TOKEN")};
    if (endpoint.aws_credentials->access_key_id.empty() ||
        endpoint.aws_credentials->secret_access_key.empty()) {
      throw PreconditionError(
          "--{}-aws-region requires the environment variables AWS_ACCESS_KEY_ID and "
          "AWS_SECRET_ACCESS_KEY",
          flag_name);
    }
  }
  if (std::ranges::count(
          std::array{!url.user.empty(), effective_api_key.has_value(), !aws_region.empty()}, true) >
      1) {
    throw PreconditionError(
        "--{} has multiple authentication methods; specify only one of a user, an API key and an "
        "AWS region",
        flag_name);
  }
  return endpoint;
}

}  // namespace shunt::cli
