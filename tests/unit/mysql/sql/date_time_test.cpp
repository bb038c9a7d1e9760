#include "mysql/sql/date_time.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace shunt::mysql {
namespace {

TEST(DateTime, ParsesOnlyValidYearFirstFormats) {
  for (const char* text :
       {"2021-02-03 04:05:00", " 2021/2/3  4:05", "2021-02-03T04:05:00.000", "20210203-04:05:00"}) {
    EXPECT_EQ(DateTime::parse(text).to_string(), "2021-02-03 04:05:00");
  }
  EXPECT_EQ(format_decimal_seconds(DateTime::parse("1970-01-01 08:00:01.5+08:00").to_unix_time()),
            "1.500000");
  for (const char* text : {"01/02/2024", "2021-02-30", "2021-02-03 24:00", "2021-02-03 04:05 PM",
                           "2021-02-03'; --", ""}) {
    EXPECT_THROW(DateTime::parse(text), PreconditionError) << text;
  }
}

}  // namespace
}  // namespace shunt::mysql
