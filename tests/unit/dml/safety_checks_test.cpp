#include "dml/safety_checks.h"

#include <gmock/gmock.h>

#include "mysql/sql/parser.h"
#include "unit/dml/make_statement_info.h"
#include "unit/exception_message.h"

namespace shunt::dml {
namespace {

using namespace mysql;
using testing::HasSubstr;

TEST(SafetyChecks, RejectsSyntaxWhoseResultChangesWhenChunked) {
  for (auto [sql, expected_message] : std::vector<std::pair<std::string, std::string>>{
           {"SELECT 1 FROM t", "expected a DELETE"},
           {"UPDATE t SET n = 1 LIMIT 1", "LIMIT"},
           {"INSERT u (SELECT n FROM t LIMIT 1)", "LIMIT"},
           {"UPDATE t SET n = 1 ORDER BY id", "ORDER BY"},
           {"INSERT u SELECT DISTINCT n FROM t", "DISTINCT"},
           {"INSERT u (SELECT n FROM t) UNION (SELECT 1)", "UNION"},
           {"INSERT u SELECT 1 + max(n) FROM t", "aggregate"},
           {"INSERT u SELECT ROW_NUMBER() OVER () FROM t", "window"},
           {"UPDATE t SET n = (@i := @i + 1)", "@i is not shared"},
           {"UPDATE t SET n = RAND(7)", "rand()"},
           {"DELETE FROM t WHERE ROWNUM() < 9", "rownum()"},
           {"DELETE FROM t WHERE n IN (SELECT n FROM u WHERE RAND() < .5)", "in a subquery"},
           {"DELETE FROM t WHERE n = (SELECT n FROM u LIMIT 1)", "without ORDER BY"}}) {
    EXPECT_THAT(get_exception_message<PreconditionError>(
                    [&sql = sql] { check_statement_syntax(parse_bulk_statement(sql)); }),
                HasSubstr(expected_message))
        << sql;
  }
}

TEST(SafetyChecks, ReportsReasonOnlyForNonIdempotentStatements) {
  for (const char* sql : {"DELETE FROM t WHERE n < NOW()", "UPDATE t SET n = m + 1 WHERE n = 0"}) {
    EXPECT_EQ(find_non_idempotence_reason(make_statement_info(sql)), std::nullopt) << sql;
  }
  for (const char* sql :
       {"UPDATE t SET n = N + 1", "UPDATE t SET n = m, m = n", "UPDATE t SET n = twice",
        "UPDATE t SET n = (SELECT v FROM u WHERE k = t.n)", "UPDATE t, u SET n = v WHERE k = n",
        "UPDATE t NATURAL JOIN u SET n = v", "UPDATE t SET n = UUID()",
        "DELETE FROM t WHERE RAND() < .5", "INSERT u SELECT * FROM t"}) {
    EXPECT_NE(find_non_idempotence_reason(make_statement_info(sql)), std::nullopt) << sql;
  }
}

TEST(SafetyChecks, RequiresOrderingOnlyIfRowsCanConflictInUniqueIndex) {
  for (const char* sql : {"INSERT u SELECT n FROM t", "INSERT IGNORE u SELECT * FROM t",
                          "REPLACE u (n, id) SELECT 1, id FROM t", "UPDATE t SET n = 1"}) {
    EXPECT_EQ(find_ordering_reason(make_statement_info(sql)), std::nullopt) << sql;
  }
  for (const char* sql :
       {"INSERT IGNORE u (id) SELECT n FROM t", "INSERT IGNORE u (id) SELECT t.id FROM t, v",
        "REPLACE u SELECT * FROM t", "UPDATE t SET code = code + 1"}) {
    EXPECT_NE(find_ordering_reason(make_statement_info(sql, true)), std::nullopt) << sql;
  }
}

}  // namespace
}  // namespace shunt::dml
