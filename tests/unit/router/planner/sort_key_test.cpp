#include "router/planner/sort_key.h"

#include <gmock/gmock.h>

#include <format>
#include <random>

namespace shunt::router {
namespace {

int compare_cells(const SortKey& key, Cell lhs, Cell rhs) {
  std::string encoded_lhs;
  std::string encoded_rhs;
  key.encode(lhs, {}, RowEncoding::kText, encoded_lhs);
  key.encode(rhs, {}, RowEncoding::kText, encoded_rhs);
  return std::clamp(key.compare(encoded_lhs, encoded_rhs), -1, 1);
}

TEST(SortKey, NumbersCompareByValueRegardlessOfFormatting) {
  std::mt19937 random_engine(7);
  auto generate_value = [&] {
    return (static_cast<int>(random_engine() % 41) - 20) * (random_engine() % 2 == 0 ? 0.25 : 12.5);
  };
  auto format_randomly = [&](double value) {
    return std::format("{:0{}.{}f}", value, random_engine() % 9, 2 + random_engine() % 3);
  };
  for (int iteration = 0; iteration < 5000; ++iteration) {
    const double lhs = generate_value();
    const double rhs = generate_value();
    for (auto kind : {SortKey::Kind::kDecimal, SortKey::Kind::kDouble}) {
      EXPECT_EQ(compare_cells({kind}, format_randomly(lhs), format_randomly(rhs)),
                (lhs > rhs) - (lhs < rhs));
      EXPECT_EQ(compare_cells({kind, true}, std::nullopt, format_randomly(lhs)), 1);
    }
  }
}

TEST(SortKey, PaddingAppliesToTheShorterStringButNotToNull) {
  const SortKey padded_key{.padding = " "};
  EXPECT_EQ(compare_cells(padded_key, "a", "a  "), 0);
  EXPECT_EQ(compare_cells(padded_key, "a\t", "a"), -1);
  EXPECT_EQ(compare_cells(padded_key, std::nullopt, "\t"), -1);
  EXPECT_EQ(compare_cells({}, "a\t", "a"), 1);
}

}  // namespace
}  // namespace shunt::router
