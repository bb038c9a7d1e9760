#include "base/url.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "unit/exception_message.h"

namespace shunt {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Url, ParsesAndPercentDecodesComponents) {
  const Url url = Url::parse("mysql://an%20n:p%40ss%2F@db.example:4000/shop");
  EXPECT_EQ(url.scheme, "mysql");
  EXPECT_EQ(url.user, "an n");
  EXPECT_EQ(url.password, "p@ss/");
  EXPECT_EQ(url.get_address(), "db.example:4000");
  EXPECT_EQ(url.path, "/shop");
}

TEST(Url, DistinguishesMissingPasswordFromEmptyPassword) {
  EXPECT_EQ(Url::parse("http://ann@db.example").password, std::nullopt);
  EXPECT_EQ(Url::parse("http://ann:@db.example").password, "");
}

TEST(Url, BracketsIpv6HostOnlyInFormattedAddress) {
  const Url url = Url::parse("https://[2001:db8::1]:8443");
  EXPECT_EQ(url.host, "2001:db8::1");
  EXPECT_EQ(url.get_address(), "[2001:db8::1]:8443");
}

TEST(Url, PercentEncodedPasswordRoundTrips) {
  const std::string password = "a:/?#@% +\xc3\xa9";
  EXPECT_EQ(Url::parse("http://ann:" + percent_encode(password) + "@db.example").password,
            password);
}

TEST(Url, RejectsUnencodedPasswordWithoutQuotingIt) {
  for (std::string password : {"secret/x", "12/secret", "12#secret", "12?secret", "secret x"}) {
    auto message = get_exception_message<PreconditionError>(
        [&] { Url::parse("http://ann:" + password + "@db.example"); });
    EXPECT_THAT(message, HasSubstr("percent-encoded")) << password;
    EXPECT_THAT(message, Not(HasSubstr("secret")));
  }
}

TEST(RedactPassword, RemovesPasswordContainingUrlDelimiters) {
  for (std::string password : {"plain", "", "a@b", "a:b", "a/b#c?d", "two words", "x://y"}) {
    EXPECT_EQ(redact_password("http://ann:" + password + "@db.example:8123/"),
              "http://ann@db.example:8123/");
    EXPECT_EQ(redact_password("--source=https://:" + password + "@db.example"),
              "--source=https://@db.example");
  }
}

TEST(RedactPassword, ReturnsTextWithoutUrlPasswordUnchanged) {
  for (const char* text : {"http://db.example:8123", "http://ann@db.example:8123", "ann:x@host",
                           "DELETE FROM t WHERE link = 'http://a:b@c'"}) {
    EXPECT_EQ(redact_password(text), text);
  }
}

}  // namespace
}  // namespace shunt
