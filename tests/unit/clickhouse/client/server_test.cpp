#include "clickhouse/client/server.h"

#include <gmock/gmock.h>

#include <concepts>
#include <format>

#include "unit/exception_message.h"

namespace shunt::clickhouse {
namespace {

// Calls throw_reply_error() with the reply that ClickHouse sends for `error_code`.
void throw_clickhouse_error(int error_code) {
  throw_reply_error(
      {.status_code = 500, .body = std::format("Code: {}. DB::Exception: cause\n", error_code)},
      "ch-1:8123", "copy");
}

TEST(ThrowReplyError, SyntaxErrorIsNotRetryable) {
  constexpr int kSyntaxError = 62;
  // Callers retry by catching RetryableError, so that handler must not match.
  static_assert(!std::derived_from<NonRetryableError, RetryableError>);
  EXPECT_EQ(
      get_exception_message<NonRetryableError>([] { throw_clickhouse_error(kSyntaxError); }),
      "server ch-1:8123 rejected the statement of step 'copy': Code: 62. DB::Exception: cause");
}

TEST(ThrowReplyError, TimeoutAndMemoryErrorsAreRetryableAndKeepTheirCode) {
  constexpr int kTimeoutExceeded = 159;
  constexpr int kSocketTimeout = 209;
  constexpr int kMemoryLimitExceeded = 241;
  for (int error_code : {kTimeoutExceeded, kSocketTimeout, kMemoryLimitExceeded}) {
    SCOPED_TRACE(error_code);
    EXPECT_THROW(throw_clickhouse_error(error_code), RetryableError);
    EXPECT_THAT(
        [&] { throw_clickhouse_error(error_code); },
        testing::Throws<ServerError>(testing::Property(&ServerError::get_code, error_code)));
  }
}

TEST(ThrowReplyError, AuthenticationAndAccessErrorsThrowPreconditionError) {
  constexpr int kAccessDenied = 497;
  constexpr int kAuthenticationFailed = 516;
  EXPECT_THROW(throw_clickhouse_error(kAccessDenied), PreconditionError);
  EXPECT_THROW(throw_clickhouse_error(kAuthenticationFailed), PreconditionError);
}

TEST(ThrowReplyError, ReplyWithoutErrorCodeIsRetryableOnlyForStatus5xx) {
  EXPECT_THROW(throw_reply_error({502, "Bad Gateway"}, "ch-1:8123", "copy"), RetryableError);
  EXPECT_THROW(throw_reply_error({404, "Not Found"}, "ch-1:8123", "copy"), PreconditionError);
}

}  // namespace
}  // namespace shunt::clickhouse
