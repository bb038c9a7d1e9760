#include "mysql/sql/dialect.h"

#include <gtest/gtest.h>

#include "mysql/sql/parser.h"

namespace shunt::mysql {
namespace {

TEST(Dialect, QuotingEscapesSpecialCharactersAndComparisonIgnoresCase) {
  EXPECT_EQ(quote_identifier("a`; DROP"), "`a``; DROP`");
  EXPECT_EQ(quote_literal("plain text"), "'plain text'");
  EXPECT_EQ(quote_literal("\\'"), "_utf8mb4 X'5C27'");
  EXPECT_EQ(quote_literal("N-", "utf16"), "_utf16 X'4E2D'");
  EXPECT_EQ(parse_table_name("`a.b`.c").to_sql(), "`a.b`.`c`");
  EXPECT_TRUE(is_same_identifier("Äb", "äB"));
}

}  // namespace
}  // namespace shunt::mysql
