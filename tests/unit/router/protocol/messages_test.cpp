#include "router/protocol/messages.h"

#include <gmock/gmock.h>

namespace shunt::router {
namespace {

TEST(WidenRow, SignedIntegersAreSignExtendedAndUnsignedAreZeroExtended) {
  const std::vector<Field> narrow_fields{
      {.type = FieldType::kTiny}, {}, {}, {.type = FieldType::kTiny, .flags = Field::kUnsigned}};
  const std::vector<Field> wide_fields{
      {.type = FieldType::kLongLong}, {}, {}, {.type = FieldType::kLongLong}};
  const PayloadWriter row_prefix =
      PayloadWriter().write_integer(0, 1).write_integer(8, 1);  // The NULL bitmap marks column 2.
  EXPECT_EQ(widen_row(PayloadWriter(row_prefix)
                          .write_integer(-2, 1)
                          .write_lenenc_string("x")
                          .write_integer(254, 1)
                          .payload,
                      narrow_fields, wide_fields),
            PayloadWriter(row_prefix)
                .write_integer(-2, 8)
                .write_lenenc_string("x")
                .write_integer(254, 8)
                .payload);
}

}  // namespace
}  // namespace shunt::router
