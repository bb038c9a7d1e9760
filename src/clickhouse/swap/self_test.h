#pragma once

#include "clickhouse/model/move_options.h"
#include "clickhouse/swap/swap_state_store.h"

// Tests of the read guard that run on the user's servers before the first commit. probe_guard() and
// run_swap_self_test() throw PreconditionError if a query returns an unexpected result.
namespace shunt::clickhouse {

// Checks that the row filter of `table` calls the guard on every node. Other queries are
// unaffected.
void probe_guard(const Table& table, const FencingSessions& sessions, const SwapState& swap_state);

// Copies and swaps the rows of a small test table, which is replicated if `table` is, and checks
// query results at every step of the swap.
void run_swap_self_test(const Table& table, const FencingSessions& sessions,
                        const MoveOptions& options);

// Drops the self-test's guard function, its only object outside the staging database.
void drop_self_test_guard(const Table& table, const FencingSessions& sessions);

}  // namespace shunt::clickhouse
