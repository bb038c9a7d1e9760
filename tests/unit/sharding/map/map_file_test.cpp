#include "sharding/map/map_file.h"

#include <gmock/gmock.h>

#include "base/strings.h"
#include "unit/exception_message.h"
#include "unit/sharding/map/example_map.h"

namespace shunt::sharding {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string get_parse_errors(const std::string& old_text, const std::string& new_text) {
  return get_exception_message<PreconditionError>(
      [&] { parse_map(replace_all(kExampleMapYaml, old_text, new_text), "f"); });
}

TEST(MapFile, OverlappingRangesOfOneShardAreMergedWithoutRounding) {
  const ShardMap map = parse_map(kExampleMapYaml, "f");
  EXPECT_THAT(map.to_json(), HasSubstr(R"("values":[0,{"range":[7,12.5]},18446744073709551615])"));
  const Placement& placement = map.rules.at("t").placement;
  EXPECT_EQ(placement.get_owner(parse_decimal("18446744073709551615")), ShardId{1});
  EXPECT_EQ(placement.get_owner(parse_decimal("18446744073709551614")), ShardId{0});
  EXPECT_EQ(placement.get_owner(parse_decimal("125e-1")), ShardId{1});
}

TEST(MapFile, JsonSerializationRoundTripsAndOmitsCredentials) {
  for (const std::string& text :
       {kExampleMapYaml,
        replace_all(kExampleMapYaml, "[0, [7, 10], {range: [9, 12.5]}, 8, 18446744073709551615]",
                    R"(["7", "a\"b\\", Zürich, "😀", "", "null"])")}) {
    const ShardMap map = parse_map(text, "f");
    EXPECT_THAT(map.to_json(), Not(HasSubstr("hush")));
    EXPECT_EQ(parse_map(map.to_json(), "f").rules.at("t").placement, map.rules.at("t").placement);
    for (const char* line_ending : {"\r\n", "\r"}) {
      EXPECT_EQ(parse_map(replace_all(text, "\n", line_ending), "f").to_json(), map.to_json());
    }
  }
}

TEST(MapFile, InvalidInputIsReportedWithItsLineNumberAndWithoutPasswords) {
  for (const auto& [old_text, new_text, expected_error] : std::vector<std::array<std::string, 3>>{
           {"615]\n", "615]\n      - {shard_id: 0, values: [[12, 20]]}\n",
            "f:12: key 12 of shard 0 also belongs to shard 1, on line 11"},
           {"- shard_id: 1", "- shard_id: 5", "f:10: `shard_id` is 5, which is not in `shards`"},
           {"615]\n", "615]\nshared: [T]\n", "f:12: table T is already listed on line 6"},
           {", 8,", ", Moscow,", "f:11: `values` mixes numbers and strings"},
           {"[7, 10]", "[10, 7]", "f:11: range [10, 7] is reversed"},
           {"[7, 10]", "[a, b]", "f:11: a range must be a list of two numbers"},
           {", 8,", ", null,", "f:11: NULL always belongs to the default shard"},
           {", 8,", ", 123456789012345678901,", "f:11: 123456789012345678901 is not a number"},
           {"index:", "Index:", "f:7: unknown field `Index`"},
           {"    default_shard: 0\n", "", "f:6: required field `default_shard` is missing"},
           {"version: 1", "version: 2", "f:1: `version` must be 1"},
           {"version: 1", "version: 1\nversion: 1", "f:2: duplicate field `version`"},
           {"{shard_id: 1,", "{shard_id: 0,", "f:4: shard 0 is already defined on line 3"},
           {"one:3310", "zero", "f:4: the DSN zero:3306/db is already listed on line 3"},
           {"two/db", "two/other", "f:4: all `dsns` of shard 1 must name the same database"},
           {"mysql://app:hush@zero", "cproto://app:hush@zero",
            "f:3: invalid DSN for shard 0; use mysql://"},
           {"hush@zero", "hu/sh@zero", "f:3: invalid URL"},
           {"    index", "\tindex", "not tabs"},
           {"shards:", "shards: [", "invalid YAML or JSON"}}) {
    EXPECT_THAT(get_parse_errors(old_text, new_text), HasSubstr(expected_error));
    EXPECT_THAT(get_parse_errors(old_text, new_text), Not(HasSubstr("hush")));
  }
  EXPECT_EQ(std::ranges::count(get_parse_errors("[0, [7, 10]", "[null, [7, 1]"), '\n'), 1);
}

TEST(MapFile, AliasExpansionOverTheEntryLimitIsRejected) {
  std::string text = kExampleMapYaml + "      - &all {shard_id: 1, values: [" +
                     join_strings(std::vector<std::string>(1000, "8"), ",") + "]}\n";
  for (int i = 0; i < 300; ++i) text += "      - *all\n";
  EXPECT_THAT(get_exception_message<PreconditionError>([&] { parse_map(text, "f"); }),
              HasSubstr("over 200,000 entries"));
}

}  // namespace
}  // namespace shunt::sharding
