#pragma once

#include "clickhouse/model/part_move.h"
#include "clickhouse/model/swap_state.h"

// JSON serialization of the values that are stored in the journal and on the servers.
namespace shunt::clickhouse {

std::string encode_json(const PartMoves& part_moves);
std::string encode_json(const StagedUnit& staged_unit);
std::string encode_json(const SwapState& swap_state);

PartMoves decode_part_moves(const std::string& json_text);
StagedUnit decode_staged_unit(const std::string& json_text);
// Throws PreconditionError if the stored format version is not kSwapStateFormatVersion.
SwapState decode_swap_state(const std::string& json_text);

}  // namespace shunt::clickhouse
