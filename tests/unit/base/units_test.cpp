#include "base/units.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace shunt {
namespace {

using namespace std::chrono_literals;

TEST(Units, ParsesSizesWithCaseInsensitiveDecimalAndBinaryUnits) {
  EXPECT_EQ(parse_size("0"), 0U);
  EXPECT_EQ(parse_size("500"), 500U);
  EXPECT_EQ(parse_size("20k"), 20'000U);
  EXPECT_EQ(parse_size("1.5GB"), 1'500'000'000U);
  EXPECT_EQ(parse_size(" 100 mib/S "), 104'857'600U);
}

TEST(Units, RejectsSizesThatAreMalformedOrRoundToZero) {
  for (const char* text : {"", "MB", "-1", "0.4", "1e3", "nan", "inf", "5 parsecs", "9999999TB"}) {
    EXPECT_THROW(parse_size(text), PreconditionError) << text;
  }
}

TEST(Units, ParsesDurationsWithSecondsAsDefaultUnit) {
  EXPECT_EQ(parse_duration("90"), 90s);
  EXPECT_EQ(parse_duration("500ms"), 500ms);
  EXPECT_EQ(parse_duration("5m"), 5min);
  EXPECT_EQ(parse_duration("1.5h"), 90min);
  for (const char* text : {"", "-5s", "0.1ms", "2 weeks", "100000h"}) {
    EXPECT_THROW(parse_duration(text), PreconditionError) << text;
  }
}

TEST(Units, FormatsValuesInLargestApplicableUnit) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(3 * kGiB / 2), "1.5 GiB");
  EXPECT_EQ(format_bytes(UINT64_MAX), "16.0 EiB");
  EXPECT_EQ(format_count(1'002'003), "1,002,003");
  EXPECT_EQ(format_duration(4200ms), "4.2 s");
  EXPECT_EQ(format_duration(200s), "3 min 20 s");
  EXPECT_EQ(format_duration(26h + 5min), "26 h 5 min");
  EXPECT_EQ(format_plural(1, "part"), "1 part");
  EXPECT_EQ(format_plural(2000, "part"), "2,000 parts");
}

}  // namespace
}  // namespace shunt
