#include "router/executor/query.h"

#include <gmock/gmock.h>

#include "unit/exception_message.h"

namespace shunt::router {
namespace {

std::string concatenate_tokens(mysql::ServerVersion release, const std::string& sql) {
  std::string token_text;
  for (const auto& token : mysql::tokenize(expand_executable_comments(sql, {}, release)))
    token_text += token.text;
  return token_text;
}

TEST(Query, ExecutableCommentsAreExpandedAccordingToTheServerVersion) {
  const std::string sql =
      "a/*!b*/ /*!40101 '*/' */ /*!80000 c*/ /*M!100100 d*/ /*!110000 e*/ '/*!f*/'";
  EXPECT_EQ(concatenate_tokens({true, 10'11'00}, sql), "ab'*/'d'/*!f*/'");
  EXPECT_EQ(concatenate_tokens({false, 9'01'00}, sql), "ab'*/'c'/*!f*/'");
}

TEST(Query, CteNameShadowsATableOnlyWithinItsOwnQuery) {
  const Query query("SELECT (WITH t AS (SELECT 1 FROM t) SELECT 1 FROM t), (SELECT 1 FROM t)", {});
  int table_count = 0;
  mysql::Visitor{.on_select = [&](const mysql::Select& select, int) {
    for (const auto& table_reference : select.tables)
      table_count += table_reference.name.table == "t" ? 1 : 0;
  }}.visit_tree(*query.tree());
  EXPECT_EQ(table_count, 2);
}

TEST(Query, UnboundParameterIsRejected) {
  EXPECT_EQ(get_exception_message<PreconditionError>(
                [] { Query("SELECT ?", {}).with_values(StatementParameters()); }),
            "a ? has no value");
}

TEST(Query, SubstitutedSessionFunctionsKeepTheirColumnNames) {
  const Query query("SELECT Last_Insert_Id(), 'ROW_COUNT()', ROW_COUNT() n", {});
  EXPECT_EQ(query.with_facts({7, 2})->sql(),
            "SELECT  7 AS `Last_Insert_Id()` , 'ROW_COUNT()',  2  n");
}

TEST(Query, ParseTreeIsReusedOnlyIfJustTheDigitsOfLiteralsDiffer) {
  Query query("SELECT c1 FROM t1 WHERE k = 10", {});
  for (const char* other_sql :
       {"SELECT c1 FROM t2 WHERE k = 10", "SELECT c1 FROM t1 WHERE k = 1a",
        "SELECT c1 FROM t1 WHERE k < 10", "SELECT c1 FROM t1 WHERE k = 100"}) {
    EXPECT_FALSE(query.take_numbers(other_sql)) << other_sql;
  }
  EXPECT_TRUE(query.take_numbers("SELECT c1 FROM t1 WHERE k = 99"));
  EXPECT_EQ(query.tree()->row_source.where->span.get_text(query.tree()->text), "k = 99");
}

}  // namespace
}  // namespace shunt::router
