#include "reindex/script/number_literals.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

namespace shunt::reindex {
namespace {

TEST(NumberLiterals, UnmodifiedOrMovedNumberKeepsOriginalLiteral) {
  EXPECT_EQ(restore_number_literals(R"({"a":1.0,"b":[2.50,1e3],"s":"1.0"})",
                                    R"({"a":1,"b":[2.5,1000],"s":"1"})"),
            R"({"a":1.0,"b":[2.50,1e3],"s":"1"})");
  EXPECT_EQ(
      restore_number_literals(R"({"old":9223372036854775807})", R"({"new":9223372036854776000})"),
      R"({"new":9223372036854775807})");
}

TEST(NumberLiterals, NumberSetByScriptUsesJavaScriptLiteral) {
  EXPECT_EQ(restore_number_literals(R"({"a":1.0,"b":2.0})", R"({"a":1,"b":3,"version":1})"),
            R"({"a":1.0,"b":3,"version":1})");
}

TEST(NumberLiterals, SwappedIntegersThatRoundToSameDoubleKeepTheirLiterals) {
  const std::string original_json = R"({"a":9007199254740993,"b":9007199254740992})";
  std::string script_input;
  append_script_input(script_input, original_json);
  auto document = nlohmann::json::parse(script_input);
  std::swap(document["a"], document["b"]);

  EXPECT_EQ(restore_number_literals(original_json, document.dump()),
            R"({"a":9007199254740992,"b":9007199254740993})");
}

}  // namespace
}  // namespace shunt::reindex
