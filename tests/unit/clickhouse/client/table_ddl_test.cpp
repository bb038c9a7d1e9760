#include "clickhouse/client/table_ddl.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace shunt::clickhouse {
namespace {

using testing::ElementsAre;
using testing::Pair;

constexpr std::string_view kReplicatedTableSql =
    "CREATE TABLE db.t (`id` UInt64, `kind` Enum8('a,b' = 1), INDEX i id TYPE minmax GRANULARITY 1)"
    " ENGINE = ReplicatedReplacingMergeTree('/t/{shard}', '{replica}', ver) PARTITION BY id % 4"
    " ORDER BY (id, kind) SETTINGS index_granularity = 8192, storage_policy = 'a=b, c'"
    " COMMENT 'SETTINGS x = 1'";

TEST(TableDdl, ParsesCreateStatementIntoFragments) {
  const auto ddl = TableDdl::parse(kReplicatedTableSql);
  EXPECT_THAT(ddl.elements, ElementsAre("`id` UInt64", "`kind` Enum8('a,b' = 1)",
                                        "INDEX i id TYPE minmax GRANULARITY 1"));
  EXPECT_EQ(ddl.engine, "ReplacingMergeTree");
  EXPECT_THAT(ddl.replication_arguments, ElementsAre("'/t/{shard}'", "'{replica}'"));
  EXPECT_THAT(ddl.engine_arguments, ElementsAre("ver"));
  EXPECT_EQ(ddl.clauses, "PARTITION BY id % 4 ORDER BY (id, kind)");
  EXPECT_THAT(ddl.settings,
              ElementsAre(Pair("index_granularity", "8192"), Pair("storage_policy", "'a=b, c'")));
  EXPECT_EQ(ddl.comment, "COMMENT 'SETTINGS x = 1'");
}

TEST(TableDdl, BuildsEquivalentCreateStatementWithNewName) {
  EXPECT_EQ(TableDdl::parse("CREATE TABLE a.b (`x` Int8) ENGINE = MergeTree ORDER BY x")
                .build_create_sql({"c", "d e"}),
            "CREATE TABLE IF NOT EXISTS `c`.`d e` (`x` Int8) ENGINE = MergeTree() ORDER BY x");
  const auto ddl = TableDdl::parse(kReplicatedTableSql);
  EXPECT_EQ(TableDdl::parse(ddl.build_create_sql({"c", "d"})), ddl);
}

TEST(TableDdl, ColumnNamedSettingsIsNotParsedAsKeyword) {
  const auto ddl = TableDdl::parse(
      "CREATE TABLE a.b (`SETTINGS` Int8) ENGINE = MergeTree ORDER BY SETTINGS SETTINGS x = 1");
  EXPECT_EQ(ddl.clauses, "ORDER BY SETTINGS");
  EXPECT_THAT(ddl.settings, ElementsAre(Pair("x", "1")));
}

TEST(TableDdl, EngineArgumentIsUnquotedUnlessItIsAnExpression) {
  const auto ddl = TableDdl::parse(
      "CREATE TABLE a.b (`x` Int8) ENGINE = Distributed('main', a, `b local`, intHash64(x))");
  EXPECT_EQ(ddl.get_engine_argument(0), "main");
  EXPECT_EQ(ddl.get_engine_argument(2), "b local");
  EXPECT_EQ(ddl.get_engine_argument(3), "intHash64(x)");
  EXPECT_EQ(ddl.get_engine_argument(4), "");
}

TEST(TableDdl, RejectsViewAndEmptyStatement) {
  EXPECT_THROW(TableDdl::parse("CREATE VIEW a.b (`x` Int8) AS SELECT 1 AS x"), PreconditionError);
  EXPECT_THROW(TableDdl::parse(""), PreconditionError);
}

}  // namespace
}  // namespace shunt::clickhouse
