#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "base/http_client.h"
#include "reindex/model/endpoint.h"

namespace shunt::reindex {

// Returns the headers that sign `request` with AWS Signature Version 4. The signing in Debian 12's
// libcurl is not used because it neither sorts the query nor encodes the path as AWS requires.
std::vector<std::string> sign_request(const AwsCredentials& credentials, const std::string& host,
                                      const HttpRequest& request, std::time_t signing_time);

}  // namespace shunt::reindex
