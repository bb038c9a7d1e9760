#include "clickhouse/discovery/move_statement.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace shunt::clickhouse {
namespace {

using testing::FieldsAre;

TEST(MoveStatement, ParsesPartNamePartitionIdAndPartitionValue) {
  const TableName table{"db", "t"};
  EXPECT_THAT(MoveStatement::parse("alter table db.t move part 'all_1_1_0' to shard '/ch/2';"),
              FieldsAre(table, "all_1_1_0", "", "", "/ch/2"));
  EXPECT_THAT(MoveStatement::parse("ALTER TABLE `db`.`t` MOVE PARTITION ID '202401' TO SHARD 2"),
              FieldsAre(table, "", "202401", "", "2"));
  EXPECT_THAT(MoveStatement::parse("ALTER TABLE db.t MOVE PARTITION ( -1, 'a b' ) TO SHARD '2'"),
              FieldsAre(table, "", "", "(-1,'a b')", "2"));
  EXPECT_EQ(normalize_partition_value("'2024-01-01'"), "2024-01-01");
}

TEST(MoveStatement, RejectsOtherStatements) {
  EXPECT_FALSE(MoveStatement::is_alter_table("db.t"));
  for (const char* text : {"", "ALTER TABLE db.t DROP PART 'a'", "ALTER TABLE db.t MOVE PART 'a'",
                           "ALTER TABLE db.t MOVE PART 'a' TO DISK 'cold'",
                           "ALTER TABLE db.t MOVE PART 'a' 'b' TO SHARD 2",
                           "ALTER TABLE t MOVE PART 'a' TO SHARD 2"}) {
    EXPECT_THROW(MoveStatement::parse(text), PreconditionError) << text;
  }
}

}  // namespace
}  // namespace shunt::clickhouse
