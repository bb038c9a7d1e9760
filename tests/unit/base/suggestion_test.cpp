#include "base/suggestion.h"

#include <gmock/gmock.h>

namespace shunt {
namespace {

TEST(Suggestion, ReturnsClosestNameOnlyWithinMaxEditDistance) {
  const std::vector<std::string> candidates = {"orders", "order_lines", "users", "t"};
  for (const char* misspelling : {"order", "odrers", "ORDERS", "ordeers", "ord"}) {
    EXPECT_EQ(find_closest_name(misspelling, candidates), "orders") << misspelling;
  }
  EXPECT_EQ(find_closest_name("order-line", candidates), "order_lines");
  for (const char* unmatched_input : {"", "u", "or", "events", "users"})
    EXPECT_EQ(find_closest_name(unmatched_input, candidates), "");
}

}  // namespace
}  // namespace shunt
