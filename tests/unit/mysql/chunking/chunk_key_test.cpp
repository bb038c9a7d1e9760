#include "mysql/chunking/chunk_key.h"

#include <gtest/gtest.h>

namespace shunt::mysql {
namespace {

TEST(ChunkKey, CompositeRangeExpandsToDisjunctionsAfterTheCommonPrefix) {
  const ChunkKey key{"PRIMARY", {{"a", "int"}, {"b", "int"}, {"c", "int"}}};
  EXPECT_EQ(
      key.build_range_condition({{{"1", "2", "3"}, true}, {{"1", "5", "6"}, true}}, {"", "t"}),
      "`t`.`a` = 1 AND (`t`.`b` > 2 OR `t`.`b` = 2 AND `t`.`c` > 3) AND "
      "(`t`.`b` < 5 OR `t`.`b` = 5 AND `t`.`c` <= 6)");
}

TEST(ChunkKey, NonNumericStoredBoundIsQuotedAsALiteral) {
  const ChunkKey key{"PRIMARY", {{"a", "int"}}};
  EXPECT_EQ(key.build_range_condition({KeyBound::parse(R"(["after","1 OR TRUE"])")}, {"", "t"}),
            "`t`.`a` > '1 OR TRUE'");
}

}  // namespace
}  // namespace shunt::mysql
