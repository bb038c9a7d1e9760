#include "job/journal/job_limits.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace shunt::job {
namespace {

TEST(TimeWindow, IncludesStartAndExcludesEnd) {
  const TimeWindow window = TimeWindow::parse("9:30 - 17:00");
  EXPECT_EQ(window.to_string(), "09:30-17:00");
  EXPECT_FALSE(window.contains(9 * 60 + 29));
  EXPECT_TRUE(window.contains(9 * 60 + 30));
  EXPECT_FALSE(window.contains(17 * 60));
}

TEST(TimeWindow, SupportsRangesThatSpanOrEndAtMidnight) {
  EXPECT_TRUE(TimeWindow::parse("22:00-06:00").contains(0));
  EXPECT_FALSE(TimeWindow::parse("22:00-06:00").contains(12 * 60));
  EXPECT_TRUE(TimeWindow::parse("18:00-24:00").contains(23 * 60 + 59));
  EXPECT_FALSE(TimeWindow::parse("18:00-24:00").contains(0));
  EXPECT_TRUE(TimeWindow::parse("Always").contains(12 * 60));
}

TEST(TimeWindow, RejectsInputThatIsNotTwoDistinctTimes) {
  for (const char* text : {"", "22:00", "22-06", "25:00-06:00", "6:00-6:00", "1:00-2:00-3:00"}) {
    EXPECT_THROW(TimeWindow::parse(text), PreconditionError) << text;
  }
}

}  // namespace
}  // namespace shunt::job
