#include "clickhouse/client/sql.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace shunt::clickhouse {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;
using Kind = Token::Kind;

// Returns a string of all 256 byte values, and every three-character string of the characters that
// affect quoting.
std::vector<std::string> generate_special_strings() {
  std::vector<std::string> strings(1);
  for (int byte = 0; byte < 256; ++byte) strings.front() += static_cast<char>(byte);
  constexpr std::string_view kSpecialCharacters("'`\"\\\0\nn0.( ", 11);
  for (char first_char : kSpecialCharacters) {
    for (char second_char : kSpecialCharacters) {
      for (char third_char : kSpecialCharacters)
        strings.push_back({first_char, second_char, third_char});
    }
  }
  return strings;
}

TEST(Quoting, EscapesDelimiterBackslashesAndControlCharacters) {
  EXPECT_EQ(quote_literal("it's `a`\\\n"), R"('it\'s `a`\\\n')");
  EXPECT_EQ(quote_identifier("it's `a`"), R"(`it's \`a\``)");
  EXPECT_EQ(quote_literal_list(std::vector{"a", ""}), "('a', '')");
}

TEST(Quoting, QuotedStringIsOneTokenAndRoundTrips) {
  for (const std::string& text : generate_special_strings()) {
    for (const std::string& quoted_text : {quote_literal(text), quote_identifier(text)}) {
      const auto tokens = tokenize_sql(quoted_text);
      ASSERT_EQ(tokens.size(), 1U) << quoted_text;
      ASSERT_EQ(tokens[0].get_value(), text);
    }
    const TableName name{text, text};
    ASSERT_EQ(TableName::parse(name.to_sql()), name);
  }
}

TEST(Tokenize, ClassifiesWordsQuotedNamesStringsGroupsAndSymbols) {
  EXPECT_THAT(tokenize_sql("f_1 (a, ')', [b]) = `x y`\n'it''s'"),
              ElementsAre(FieldsAre(Kind::kWord, "f_1"), FieldsAre(Kind::kGroup, "(a, ')', [b])"),
                          FieldsAre(Kind::kSymbol, "="), FieldsAre(Kind::kQuotedName, "`x y`"),
                          FieldsAre(Kind::kString, "'it''s'")));
  EXPECT_EQ(tokenize_sql("'it''s'")[0].get_value(), "it's");
}

TEST(Tokenize, RejectsUnterminatedQuoteOrBracket) {
  for (const char* sql : {"'a", "'a\\'", "`a", "f(a", "(')"}) {
    EXPECT_THROW(tokenize_sql(sql), PreconditionError) << sql;
  }
}

TEST(SplitList, SplitsOnlyAtTopLevelCommas) {
  EXPECT_THAT(split_list(" a, f(b, c) , ',' "), ElementsAre("a", "f(b, c)", "','"));
  EXPECT_THAT(split_list(" "), IsEmpty());
}

TEST(ExpressionRefs, DistinguishesFunctionsFromColumnsInNestedExpressions) {
  const ExpressionRefs refs = find_expression_refs("cityHash64(lower(`user id`), 'rand()') + site");
  EXPECT_THAT(refs.function_names, UnorderedElementsAre("cityHash64", "lower"));
  EXPECT_THAT(refs.column_names, UnorderedElementsAre("user id", "site"));
}

TEST(TableName, ParsesUnquotedAndQuotedNames) {
  EXPECT_THAT(TableName::parse("db.events"), FieldsAre("db", "events"));
  EXPECT_THAT(TableName::parse("my-db.2024_log"), FieldsAre("my-db", "2024_log"));
  EXPECT_THAT(TableName::parse("`a.b`.\"c d\""), FieldsAre("a.b", "c d"));
}

TEST(TableName, RejectsInputThatIsNotDatabaseDotTable) {
  for (const char* text : {"", "events", "db.", ".events", "a.b.c", "db.my table", "`db.events"}) {
    EXPECT_THROW(TableName::parse(text), PreconditionError) << text;
  }
}

}  // namespace
}  // namespace shunt::clickhouse
