#include "job/engine/concurrency_limiter.h"

#include <gmock/gmock.h>

namespace shunt::job {
namespace {

using testing::ElementsAre;
using Level = LoadStatus::Level;

std::vector<int> record_load_samples(ConcurrencyLimiter& limiter, Level level, int sample_count) {
  std::vector<int> limits(sample_count);
  for (int& limit : limits) {
    limiter.record_load_level(level, 8);
    limit = limiter.get_limit(8);
  }
  return limits;
}

TEST(ConcurrencyLimiter, SustainedOverloadHalvesLimitThenAllowsOneWorkerEveryFourthSample) {
  ConcurrencyLimiter limiter;
  EXPECT_THAT(record_load_samples(limiter, Level::kSlowDown, 11),
              ElementsAre(4, 2, 1, 0, 0, 0, 1, 0, 0, 0, 1));
}

TEST(ConcurrencyLimiter, LimitIncreasesByOnePerSampleAfterPause) {
  ConcurrencyLimiter limiter;
  EXPECT_THAT(record_load_samples(limiter, Level::kPause, 1), ElementsAre(0));
  EXPECT_THAT(record_load_samples(limiter, Level::kNormal, 9),
              ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 8));
  EXPECT_EQ(limiter.get_limit(32), 32);
}

}  // namespace
}  // namespace shunt::job
