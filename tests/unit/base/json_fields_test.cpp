#include "base/json_fields.h"

#include <gmock/gmock.h>

#include "base/checksum.h"
#include "base/json.h"

namespace shunt {
namespace {

// The member names differ from the JSON keys, as they do after a member is renamed.
struct StoredRecord {
  std::string table_name;
  std::vector<Checksum> checksums;
  int unmapped_value = 0;
};

constexpr auto get_json_fields(std::type_identity<StoredRecord>) {
  return std::tuple{JsonField{"table", &StoredRecord::table_name},
                    JsonField{"sums", &StoredRecord::checksums}};
}

static_assert(HasJsonFields<StoredRecord>);
static_assert(!HasJsonFields<std::string>);

TEST(JsonFields, SerializesOnlyMappedMembersUnderDeclaredKeys) {
  const nlohmann::json object = StoredRecord{"orders", {{2, UINT64_MAX}}, 7};
  EXPECT_EQ(object.dump(), R"({"sums":[{"rows":2,"sum":18446744073709551615}],"table":"orders"})");
}

TEST(JsonFields, ParsesNestedStructsAndIgnoresUnknownKeys) {
  const auto record =
      nlohmann::json::parse(R"({"table":"orders","sums":[{"rows":2,"sum":9}],"unmapped_value":7})")
          .get<StoredRecord>();

  EXPECT_EQ(record.table_name, "orders");
  EXPECT_THAT(record.checksums, testing::ElementsAre(Checksum{2, 9}));
  EXPECT_EQ(record.unmapped_value, 0);
}

TEST(JsonFields, MissingKeyThrows) {
  EXPECT_THROW(nlohmann::json::parse(R"({"table":"orders"})").get<StoredRecord>(),
               nlohmann::json::out_of_range);
}

TEST(JsonFields, ValueOfWrongTypeThrows) {
  EXPECT_THROW(nlohmann::json::parse(R"({"table":1,"sums":[]})").get<StoredRecord>(),
               nlohmann::json::type_error);
}

}  // namespace
}  // namespace shunt
