#include "clickhouse/model/codec.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "unit/exception_message.h"

namespace shunt::clickhouse {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

// Servers may store this JSON from an earlier release, so the constant must never change.
constexpr std::string_view kSwapStateFormat1Json =
    R"({"closed":true,"format":1,"guarded":true,"held":{"a:9000":{"max_bytes":"5"}},)"
    R"("instant":1700000003,"marks":[{"202401":41}],"phase":2,"sequence":7,"sides":[{)"
    R"("fresh":[{"bytes":30,"hash":"h2","name":"202401_1_1_0","rows":3,"uuid":"u2"}],)"
    R"("nodes":["a:9000","b:9000"],)"
    R"("old":[{"bytes":90,"hash":"h1","name":"202401_4_8_1","rows":9,"uuid":"u1"}]}],)"
    R"("table":"`db`.`t`","trail":{"dropped":[{"fresh":[],"nodes":["c:9000"],"old":[]}],)"
    R"("dropped_at":1700000002,"instant":1700000001,"withdrawn":["u0"]},"units":["t1","t2"]})";

TEST(Codec, SwapStateFormat1DecodesAllFieldsAndRoundTrips) {
  const SwapState swap_state = decode_swap_state(std::string(kSwapStateFormat1Json));

  EXPECT_EQ(swap_state.sequence_number, 7U);
  EXPECT_EQ(swap_state.table_name, "`db`.`t`");
  EXPECT_EQ(swap_state.phase, SwapState::Phase::kCommitted);
  EXPECT_TRUE(swap_state.is_offline);
  EXPECT_TRUE(swap_state.is_guarded);
  EXPECT_THAT(swap_state.unit_tokens, ElementsAre("t1", "t2"));
  EXPECT_THAT(swap_state.shard_changes,
              ElementsAre(FieldsAre(ElementsAre("a:9000", "b:9000"),
                                    Parts{{"202401_4_8_1", 9, 90, "h1", "u1"}},
                                    Parts{{"202401_1_1_0", 3, 30, "h2", "u2"}})));
  EXPECT_EQ(swap_state.switch_time, 1'700'000'003);
  EXPECT_THAT(swap_state.partition_checkpoints, ElementsAre(PartitionValues{{"202401", 41}}));
  EXPECT_THAT(swap_state.saved_merge_settings,
              ElementsAre(Pair("a:9000", Settings{{"max_bytes", "5"}})));
  EXPECT_EQ(swap_state.stale_read_filter.switch_time, 1'700'000'001);
  EXPECT_EQ(swap_state.stale_read_filter.drop_time, 1'700'000'002);
  EXPECT_THAT(swap_state.stale_read_filter.dropped_changes,
              ElementsAre(FieldsAre(ElementsAre("c:9000"), IsEmpty(), IsEmpty())));
  EXPECT_THAT(swap_state.stale_read_filter.rolled_back_uuids, ElementsAre("u0"));
  EXPECT_EQ(encode_json(swap_state), kSwapStateFormat1Json);
}

TEST(Codec, NewerSwapStateFormatThrowsPreconditionError) {
  EXPECT_THAT(
      get_exception_message<PreconditionError>([] { decode_swap_state(R"({"format":2})"); }),
      HasSubstr("upgrade shunt"));
}

TEST(Codec, PartMovesAndStagedUnitsRoundTrip) {
  const Parts parts = {{"1_1_1_0", 9, 90, "h", "u"}};
  const std::vector<MoveTarget> targets = {{{1}, 96}, {{3}, 4000}};
  EXPECT_THAT(
      decode_part_moves(
          encode_json(PartMoves{{{2}, parts, PartMove::Routing::kSplit, targets, 80}})),
      ElementsAre(FieldsAre(ShardNumber{2}, parts, PartMove::Routing::kSplit, targets, 80)));

  const StagedUnit staged_unit =
      decode_staged_unit(encode_json(StagedUnit{"t1", "m", {9, UINT64_MAX}, {{{}, parts}}}));
  EXPECT_EQ(staged_unit.token, "t1");
  EXPECT_EQ(staged_unit.mutation_epoch, "m");
  EXPECT_EQ(staged_unit.expected_checksum, (Checksum{9, UINT64_MAX}));
  EXPECT_EQ(staged_unit.shard_changes.at(0).old_parts, parts);
}

}  // namespace
}  // namespace shunt::clickhouse
