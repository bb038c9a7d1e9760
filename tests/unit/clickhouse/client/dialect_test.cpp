#include "clickhouse/client/dialect.h"

#include <gmock/gmock.h>

namespace shunt::clickhouse {
namespace {

using testing::ElementsAre;
using testing::Pair;

Dialect make_dialect(const std::string& version) { return {version, {}, {}}; }

TEST(Dialect, ComparesVersionsNumerically) {
  EXPECT_FALSE(make_dialect("25.3.14.14").supports_read_guard());
  EXPECT_TRUE(make_dialect("25.4.1.1").supports_read_guard());
  EXPECT_TRUE(make_dialect("25.10.1.1").supports_read_guard());
  EXPECT_TRUE(make_dialect("26.1.1.1").supports_read_guard());
  EXPECT_EQ(make_dialect("20.9.1").get_drop_suffix(), "");
  EXPECT_EQ(make_dialect("20.10.1").get_drop_suffix(), " SYNC");
}

TEST(Dialect, OmitsUnsupportedSettingsAndServerDefaults) {
  const Dialect dialect("24.8.1.1", {{"final", "1"}, {"limit", "0"}, {"max_threads", "8"}},
                        {"assign_part_uuids"});
  EXPECT_THAT(dialect.get_query_settings(QueryKind::kRead), ElementsAre(Pair("final", "0")));
  EXPECT_THAT(dialect.get_query_settings(QueryKind::kCopy),
              ElementsAre(Pair("final", "0"), Pair("max_threads", "1")));
  EXPECT_THAT(dialect.get_staging_table_settings(), ElementsAre(Pair("assign_part_uuids", "1")));
}

}  // namespace
}  // namespace shunt::clickhouse
