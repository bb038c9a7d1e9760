#include "mysql/schema/table_ddl.h"

#include <gmock/gmock.h>

namespace shunt::mysql {
namespace {

using testing::ElementsAre;

TEST(TableDdl, ParsingIgnoresDelimitersInsideQuotes) {
  TableDdl table_ddl = TableDdl::parse(
      "CREATE TABLE `a(\n` (\n"
      "  `i,\nd` int NOT NULL AUTO_INCREMENT,\n"
      "  `e` enum('a b','\\'') COLLATE latin1_bin COMMENT ' COLLATE latin1_bin ,\n'' \n)',\n"
      "  PRIMARY KEY (`i,\nd`),\n"
      "  KEY `e` (`e`),\n"
      "  CONSTRAINT `f``k` FOREIGN KEY (`e`, `g`) REFERENCES `d`.`p` (`x`, `y`) ON DELETE CASCADE\n"
      ") ENGINE=InnoDB COLLATE=latin1_bin");
  EXPECT_THAT(table_ddl.extract_secondary_indexes(), ElementsAre("KEY `e` (`e`)"));
  EXPECT_EQ(table_ddl.constraints.at(0).parent_table.to_string(), "d.p");
  table_ddl.remove_inherited_collations();
  EXPECT_EQ(
      table_ddl.build_create_sql({"", "b"}, 9),
      "CREATE TABLE IF NOT EXISTS `b` (\n"
      "  `i,\nd` int NOT NULL AUTO_INCREMENT,\n"
      "  `e` enum('a b','\\'') COMMENT ' COLLATE latin1_bin ,\n'' \n)',\n"
      "  PRIMARY KEY (`i,\nd`),\n"
      "  CONSTRAINT `f``k` FOREIGN KEY (`e`, `g`) REFERENCES `d`.`p` (`x`, `y`) ON DELETE CASCADE\n"
      ") AUTO_INCREMENT=9 ENGINE=InnoDB COLLATE=latin1_bin");
}

TEST(TableDdl, ExtractsNoIndexesIfAutoIncrementColumnRequiresOne) {
  EXPECT_THAT(TableDdl::parse("CREATE TABLE `t` (\n  `a` int,\n  `id` int AUTO_INCREMENT,\n"
                              "  PRIMARY KEY (`a`,`id`),\n  KEY `id` (`id`)\n)")
                  .extract_secondary_indexes(),
              ElementsAre());
}

}  // namespace
}  // namespace shunt::mysql
