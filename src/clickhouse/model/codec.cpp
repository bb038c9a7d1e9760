#include "clickhouse/model/codec.h"

#include "base/error.h"
#include "base/json.h"

namespace shunt::clickhouse {

using nlohmann::json;

// The JSON keys below are a stored format. A change to SwapState or to the types of its members
// requires a new version number, and decode_swap_state() must still read the earlier versions.
constexpr int kSwapStateFormatVersion = 1;

constexpr auto get_json_fields(std::type_identity<Part>) {
  return std::tuple{JsonField{"name", &Part::name}, JsonField{"rows", &Part::row_count},
                    JsonField{"bytes", &Part::size_bytes}, JsonField{"hash", &Part::hash},
                    JsonField{"uuid", &Part::uuid}};
}

constexpr auto get_json_fields(std::type_identity<ShardChange>) {
  return std::tuple{JsonField{"nodes", &ShardChange::node_addresses},
                    JsonField{"old", &ShardChange::old_parts},
                    JsonField{"fresh", &ShardChange::new_parts}};
}

constexpr auto get_json_fields(std::type_identity<StaleReadFilter>) {
  return std::tuple{JsonField{"instant", &StaleReadFilter::switch_time},
                    JsonField{"dropped_at", &StaleReadFilter::drop_time},
                    JsonField{"dropped", &StaleReadFilter::dropped_changes},
                    JsonField{"withdrawn", &StaleReadFilter::rolled_back_uuids}};
}

constexpr auto get_json_fields(std::type_identity<SwapState>) {
  return std::tuple{JsonField{"sequence", &SwapState::sequence_number},
                    JsonField{"table", &SwapState::table_name},
                    JsonField{"phase", &SwapState::phase},
                    JsonField{"closed", &SwapState::is_offline},
                    JsonField{"guarded", &SwapState::is_guarded},
                    JsonField{"units", &SwapState::unit_tokens},
                    JsonField{"sides", &SwapState::shard_changes},
                    JsonField{"instant", &SwapState::switch_time},
                    JsonField{"marks", &SwapState::partition_checkpoints},
                    JsonField{"held", &SwapState::saved_merge_settings},
                    JsonField{"trail", &SwapState::stale_read_filter}};
}

// The following types are read only by the run that wrote them, so they have no format version.
constexpr auto get_json_fields(std::type_identity<ShardNumber>) {
  return std::tuple{JsonField{"value", &ShardNumber::value}};
}

constexpr auto get_json_fields(std::type_identity<MoveTarget>) {
  return std::tuple{JsonField{"to", &MoveTarget::shard},
                    JsonField{"slices", &MoveTarget::slice_count}};
}

constexpr auto get_json_fields(std::type_identity<PartMove>) {
  return std::tuple{JsonField{"from", &PartMove::source_shard},
                    JsonField{"parts", &PartMove::parts}, JsonField{"route", &PartMove::routing},
                    JsonField{"shares", &PartMove::targets},
                    JsonField{"leaving_bytes", &PartMove::outgoing_bytes}};
}

constexpr auto get_json_fields(std::type_identity<SourcePart>) {
  return std::tuple{JsonField{"shard", &SourcePart::shard}, JsonField{"part", &SourcePart::part},
                    JsonField{"snapshot_table", &SourcePart::snapshot_table},
                    JsonField{"snapshot_part", &SourcePart::snapshot_part}};
}

constexpr auto get_json_fields(std::type_identity<StagedUnit>) {
  return std::tuple{JsonField{"token", &StagedUnit::token},
                    JsonField{"mutations", &StagedUnit::mutation_epoch},
                    JsonField{"expected", &StagedUnit::expected_checksum},
                    JsonField{"sides", &StagedUnit::shard_changes},
                    JsonField{"sources", &StagedUnit::source_parts}};
}

std::string encode_json(const PartMoves& part_moves) { return json(part_moves).dump(); }
std::string encode_json(const StagedUnit& staged_unit) { return json(staged_unit).dump(); }

std::string encode_json(const SwapState& swap_state) {
  json json_object = swap_state;
  json_object["format"] = kSwapStateFormatVersion;
  return json_object.dump();
}

PartMoves decode_part_moves(const std::string& json_text) {
  return json::parse(json_text).get<PartMoves>();
}
StagedUnit decode_staged_unit(const std::string& json_text) {
  return json::parse(json_text).get<StagedUnit>();
}

SwapState decode_swap_state(const std::string& json_text) {
  json json_object = json::parse(json_text);
  if (int format_version = json_object.at("format"); format_version != kSwapStateFormatVersion) {
    throw PreconditionError(
        "the swap state on the servers has format version {}, but this shunt reads version {}; "
        "upgrade shunt",
        format_version, kSwapStateFormatVersion);
  }
  return json_object.get<SwapState>();
}

}  // namespace shunt::clickhouse
