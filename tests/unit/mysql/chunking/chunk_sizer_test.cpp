#include "mysql/chunking/chunk_sizer.h"

#include <gtest/gtest.h>

namespace shunt::mysql {
namespace {

using namespace std::chrono_literals;

TEST(ChunkSizer, ConvergesToTargetTimeAndShrinksAfterOneSlowChunk) {
  ChunkSizer chunk_sizer(200ms, 100'000);
  chunk_sizer.record_chunk(1000, 1ms);
  EXPECT_EQ(chunk_sizer.get_row_count(), 2000);
  for (int i = 0; i < 9; ++i)
    chunk_sizer.record_chunk(chunk_sizer.get_row_count(), chunk_sizer.get_row_count() * 10us);
  EXPECT_NEAR(static_cast<double>(chunk_sizer.get_row_count()), 20'000, 1);
  chunk_sizer.record_chunk(30, 1ms);
  EXPECT_NEAR(static_cast<double>(chunk_sizer.get_row_count()), 20'000, 1);
  chunk_sizer.record_chunk(20'000, 2s);
  EXPECT_NEAR(static_cast<double>(chunk_sizer.get_row_count()), 2000, 1);
  chunk_sizer.record_chunk(2000, 1h);
  EXPECT_EQ(chunk_sizer.get_row_count(), ChunkSizer::kMinRowCount);
}

}  // namespace
}  // namespace shunt::mysql
