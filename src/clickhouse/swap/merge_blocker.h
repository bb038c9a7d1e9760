#pragma once

#include "clickhouse/swap/swap.h"

// Blocks the merges of a table with both SYSTEM STOP MERGES and table settings. Both are needed: a
// server restart resets the former, and OPTIMIZE and mutations bypass the latter.
namespace shunt::clickhouse {

// Adds the current settings of `nodes` to SwapState::saved_merge_settings. The caller must store
// the state before it calls block_merges().
void save_merge_settings(const SwapContext& swap_context, const Nodes& nodes);

// Blocks merges on `nodes`. Returns false if a running merge outlasts the reader timeout.
bool block_merges(const SwapContext& swap_context, const Nodes& nodes);

// Restores SwapState::saved_merge_settings on the nodes and starts their merges.
void restore_merge_settings(const SwapContext& swap_context);
// Calls restore_merge_settings(), then clears the saved settings and stores the state.
void unblock_merges(const SwapContext& swap_context);

}  // namespace shunt::clickhouse
