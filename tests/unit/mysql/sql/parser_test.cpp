#include "mysql/sql/parser.h"

#include <gmock/gmock.h>

#include <random>

#include "base/error.h"
#include "base/strings.h"
#include "unit/exception_message.h"

namespace shunt::mysql {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string format_tree(const Expr& expr, const std::string& sql) {
  if (expr.operands.empty()) return std::string(expr.span.get_text(sql));
  return "[" + expr.name + " " +
         join_strings(expr.operands, " ",
                      [&](auto& operand) { return format_tree(operand, sql); }) +
         "]";
}

std::string format_condition_tree(const std::string& condition) {
  const Statement statement = parse_bulk_statement("DELETE FROM t WHERE " + condition);
  return format_tree(*statement.row_source.where, statement.text);
}

std::vector<std::string> list_table_names(const std::string& sql, SqlMode sql_mode = {}) {
  std::vector<std::string> names;
  Visitor{.on_select = [&](const Select& select, int) {
    for (const TableRef& table : select.tables) {
      if (!table.derived_table)
        names.push_back(table.name.to_string() + (table.is_nullable ? "?" : ""));
    }
  }}.visit_tree(parse_bulk_statement(sql, sql_mode));
  return names;
}

std::string repeat_text(const std::string& text, int repeat_count) {
  return join_strings(std::vector(repeat_count, text), "");
}

// NOLINTBEGIN(bugprone-suspicious-missing-comma)
const std::vector<std::string> kSampleStatements = {
    "DELETE LOW_PRIORITY IGNORE FROM db.t PARTITION (p0, p1) WHERE a->>'$.b' = _utf8mb4'x' 'y' "
    "COLLATE utf8mb4_bin",
    "DELETE a.*, b FROM a JOIN b USING (id) WHERE (a.x, a.y) NOT IN ((1, 2), (3, 4)) AND z IS NOT "
    "NULL",
    "UPDATE t FORCE INDEX FOR JOIN (PRIMARY) SET a = DEFAULT, t.1b = CAST(c AS DECIMAL(5, 2)), d = "
    "-.5e-3",
    "UPDATE t SET a = CASE WHEN b THEN TRIM(LEADING 'x' FROM c) ELSE CONVERT(d, CHAR(3)) END, "
    "`e``` = 0x1F",
    "INSERT INTO t (a) SELECT EXTRACT(DAY FROM b + INTERVAL (1 + 2) HOUR) x, POSITION('a' IN c) "
    "FROM u",
    "REPLACE t SELECT u.*, LEFT(a, 1), SUBSTRING(a FROM 1 FOR 2), DATE '2024-01-01', b'01' FROM u "
    "FOR UPDATE",
    "SELECT GROUP_CONCAT(DISTINCT a ORDER BY b DESC SEPARATOR ','), COUNT(*) OVER (ORDER BY c) "
    "FROM t"
    " WHERE d > ALL (SELECT 1 UNION SELECT 2) AND e LIKE 'a' ESCAPE '!' GROUP BY f HAVING g LIMIT "
    "1, 2"};
// NOLINTEND(bugprone-suspicious-missing-comma)

TEST(Parser, AcceptsSupportedSyntaxAndStripsTrailingSemicolonAndComment) {
  for (const std::string& sql : kSampleStatements)
    EXPECT_EQ(parse_bulk_statement(sql + " ; -- done").text, sql);
}

TEST(Parser, AppliesServerOperatorPrecedence) {
  EXPECT_EQ(format_condition_tree("a OR b AND c OR d"), "[or a [and b c] d]");
  EXPECT_EQ(format_condition_tree("NOT a < 1 && b XOR c"), "[xor [and [not [< a 1]] b] c]");
  EXPECT_EQ(format_condition_tree("a NOT BETWEEN 1 AND 2 + 3 AND b"),
            "[and [not [between a 1 [+ 2 3]]] b]");
  EXPECT_EQ(format_condition_tree("1--1 < -a * 2"), "[< [- 1 [unary - 1]] [* [unary - a] 2]]");
}

TEST(Parser, FindsTablesInSubqueriesButNotInLiteralsOrComments) {
  EXPECT_THAT(
      list_table_names(
          "UPDATE a SET x = (SELECT 1 FROM d.b), y = 'FROM \\' no' /* FROM no */ # FROM no\n"
          "WHERE IF(1, EXISTS (SELECT 1 FROM (SELECT 1 FROM `c c`) q), 0)"),
      ElementsAre("a", "c c", "d.b"));
  EXPECT_THAT(list_table_names(R"(DELETE FROM "a" WHERE '\' IN (SELECT 1 FROM b))", {true, false}),
              ElementsAre("a", "b"));
}

TEST(Parser, MarksTablesNullableOnTheInnerSideOfAnOuterJoin) {
  EXPECT_THAT(list_table_names(
                  "SELECT 1 FROM a, b JOIN c ON 1 RIGHT JOIN d ON 1 LEFT JOIN (e, f) ON 1 JOIN g"),
              ElementsAre("a", "b?", "c?", "d", "e?", "f?", "g"));
}

TEST(Parser, RejectsUnsupportedOrMalformedSql) {
  for (auto [sql, expected_message] : std::vector<std::pair<std::string, std::string>>{
           {"", "unexpected end of the SQL"},
           {"DROP TABLE t", "near 'DROP TABLE t'"},
           {"DELETE FROM t; DELETE FROM u", "only one statement"},
           {"DELETE FROM t WHERE a) OR (1", "near ') OR (1'"},
           {"DELETE FROM t WHERE a = 'x", "unterminated ' quote at offset 24"},
           {"DELETE FROM t /* WHERE a", "unterminated /* comment at offset 14"},
           {"DELETE FROM t /*!50000 WHERE a */", "executable comments"},
           {"DELETE FROM t WHERE", "unexpected end of the SQL"},
           {"DELETE FROM t RETURNING a", "near 'RETURNING a'"},
           {"INSERT INTO t VALUES (1)", "expected 'select'"},
           {"SELECT 1 FROM a LEFT JOIN b JOIN c ON 1 ON 1", "nested join"},
           {"WITH c AS (SELECT 1) DELETE FROM t", "common table expression as a subquery"}}) {
    EXPECT_THAT(
        get_exception_message<PreconditionError>([&sql = sql] { parse_bulk_statement(sql); }),
        HasSubstr(expected_message))
        << sql;
  }
}

TEST(Parser, RejectsDeeplyNestedOrOversizedSqlButAcceptsLongOperatorChains) {
  for (const std::string& nested_condition :
       {repeat_text("(", 100'000), repeat_text("NOT ", 100'000), "1" + repeat_text("+1-1", 100'000),
        repeat_text("(SELECT ", 50'000), "(SELECT 1 FROM " + repeat_text("(", 100'000),
        repeat_text("(", 50) + "1" + repeat_text(repeat_text("+1-1", 50) + ")", 50)}) {
    EXPECT_THAT(
        get_exception_message<PreconditionError>([&] { format_condition_tree(nested_condition); }),
        HasSubstr("nested more than 200"));
  }
  EXPECT_THAT(get_exception_message<PreconditionError>(
                  [] { format_condition_tree(repeat_text(" ", 2 << 20)); }),
              HasSubstr("1 MiB"));
  EXPECT_EQ(
      parse_bulk_statement("DELETE FROM t WHERE a" + repeat_text(" OR a = (SELECT 1)", 20'000))
          .row_source.where->operands.size(),
      20'001);
}

TEST(Parser, MutatedStatementIsRejectedOrHasValidSpans) {
  std::mt19937 random(5);
  int parsed_count = 0;
  for (int iteration = 0; iteration < 20'000; ++iteration) {
    std::string sql = kSampleStatements[random() % kSampleStatements.size()];
    const std::string& other_sql = kSampleStatements[random() % kSampleStatements.size()];
    sql.replace(random() % sql.size(), random() % 9,
                other_sql.substr(random() % other_sql.size(), random() % 9));
    try {
      const Statement statement = parse_bulk_statement(sql);
      Visitor{.on_expr = [&](const Expr& expr, int) {
        EXPECT_TRUE(expr.span.begin <= expr.span.end && expr.span.end <= statement.text.size())
            << sql;
      }}.visit_tree(statement);
      ++parsed_count;
    } catch (const PreconditionError&) {
      // A rejection is a valid result for mutated input.
    }
  }
  EXPECT_GT(parsed_count, 1000);
}

}  // namespace
}  // namespace shunt::mysql
