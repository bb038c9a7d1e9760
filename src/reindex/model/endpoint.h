#pragma once

#include <optional>
#include <string>

#include "base/http_client.h"

namespace shunt::reindex {

struct AwsCredentials {
  std::string region;
  std::string service = "es";
  std::string access_key_id;
  std::string secret_access_key;
  std::string session_token;
};

struct Endpoint {
  Url url;
  TlsOptions tls_options;
  std::string api_key;
  std::optional<AwsCredentials> aws_credentials;
};

}  // namespace shunt::reindex
