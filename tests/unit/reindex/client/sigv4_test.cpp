#include "reindex/client/sigv4.h"

#include <gmock/gmock.h>

namespace shunt::reindex {
namespace {

// The credentials, signing time and expected signatures come from the AWS Signature Version 4 test
// suite.
std::string get_authorization_header(const std::string& target) {
  const AwsCredentials credentials{"us-east-1", "service", "AKIDEXAMPLE",
                                   "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"};
  return sign_request(credentials, "example.amazonaws.com", {.target = target, .method = "GET"},
                      1440938160)
      .back();
}

TEST(SigV4, SignaturesMatchAwsTestVectors) {
  using testing::EndsWith;
  EXPECT_THAT(get_authorization_header("/"),
              EndsWith("5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"));
  EXPECT_THAT(get_authorization_header("/?Param2=value2&Param1=value1"),
              EndsWith("b97d918cfa904a5beff61c982a1b6f458b799221646efd99d3219ec94cdf2500"));
}

}  // namespace
}  // namespace shunt::reindex
