#pragma once

#include <expected>

#include "clickhouse/swap/swap.h"

// The operations with which OnlineSwap modifies and verifies the user's table. All of them act on
// SwapState::shard_changes and require merges to be blocked.
namespace shunt::clickhouse {

// Returns, for each shard change, the max block number of each partition that receives new parts.
std::vector<PartitionValues> read_max_blocks(const SwapContext& swap_context);

// Attaches the staged parts of `units` to the user's table. This is not idempotent.
void attach_new_parts(const SwapContext& swap_context, const std::vector<StagedUnit>& units);

// Returns true if every replica has each new part exactly once, and no new part would supersede a
// row that was inserted after the copy.
bool verify_new_parts(const SwapContext& swap_context, const std::vector<StagedUnit>& units);

void flush_new_parts(const SwapContext& swap_context);

// Checks, during crash recovery, that the servers still have the committed parts. The error names a
// node and a partition whose new part is missing.
std::expected<void, std::string> check_committed_parts(const SwapContext& swap_context);

// Both functions are idempotent. They throw NonRetryableError if a part was merged with other parts
// or is scheduled to be. That requires either an OPTIMIZE of a replicated table during the commit,
// or a server restart followed by an OPTIMIZE or a mutation while shunt is not running.
void drop_old_parts(const SwapContext& swap_context);
void drop_new_parts(const SwapContext& swap_context);

}  // namespace shunt::clickhouse
