#include "dml/rewriter.h"

#include <gtest/gtest.h>

#include "unit/dml/make_statement_info.h"

namespace shunt::dml {
namespace {

TEST(Rewriter, AddsRangeAndInlinesClockValuesWhilePreservingOtherText) {
  const StatementInfo statement_info = make_statement_info(
      "delete /*+ hint */ from t x use index (n) where n = 'NOW() WHERE' or m<now() -- end");
  EXPECT_EQ(Rewriter(statement_info, {"2024-01-01 00:00:00"})
                .build_chunk_sql({"PRIMARY", {{"id", "int"}}}, {{{"1"}, true}, {{"9"}, true}}),
            "delete /*+ hint */ `x` from t x FORCE INDEX (`PRIMARY`) where (n = 'NOW() WHERE' or "
            "m<(TIMESTAMP '2024-01-01 00:00:00')) AND `x`.`id` > 1 AND `x`.`id` <= 9");
}

TEST(Rewriter, ExtractsOnlyConjunctsThatCompareColumnWithConstants) {
  auto extract_id_predicate = [](const std::string& where_clause) {
    const StatementInfo statement_info = make_statement_info("DELETE FROM t WHERE " + where_clause);
    return Rewriter(statement_info, {}).extract_range_predicate({"id", "int"});
  };
  EXPECT_EQ(extract_id_predicate("(id > 1 AND n < 2) AND id BETWEEN 3 AND 2 + 2"),
            "id > 1 AND id BETWEEN 3 AND 2 + 2");
  for (const char* where_clause :
       {"id > 1 OR n", "NOT id > 1", "id > n", "id < RAND()", "id > 1 AND n || m"}) {
    EXPECT_EQ(extract_id_predicate(where_clause), "") << where_clause;
  }
}

}  // namespace
}  // namespace shunt::dml
