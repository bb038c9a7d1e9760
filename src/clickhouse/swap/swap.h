#pragma once

#include <memory>
#include <shared_mutex>

#include "clickhouse/swap/query_monitor.h"
#include "clickhouse/swap/swap_state_store.h"

namespace shunt::clickhouse {

struct SwapContext {
  const Table& table;
  const FencingSessions& sessions;
  SwapStateStore& state_store;
  const QueryMonitor& query_monitor;
  // If true, missing or merged parts are skipped instead of causing an error.
  bool should_force = false;
};

// Atomically replaces old parts with staged parts on several shards. Not thread-safe. After an
// exception, the caller must reopen the sessions, reload the state and call recover_swap().
class Swap {
 public:
  virtual ~Swap() = default;

  // Returns the tokens of the committed units. Units whose source parts changed are not committed.
  virtual std::vector<std::string> commit_units(std::vector<StagedUnit> units) = 0;
  // Rolls the stored swap forward if it was committed and back otherwise, then releases the table.
  virtual void recover_swap() = 0;
  // Blocks merges until the next commit_units() or recover_swap() ends. A no-op in OfflineSwap.
  virtual void suspend_merges() = 0;
  // Returns a description of a running query that still needs the StaleReadFilter, if there is one.
  virtual std::optional<std::string> find_stale_query() const = 0;
};

// A callback that is invoked after each step at which query results must be consistent.
using SwapObserver = std::function<void(std::string_view step_name)>;

// Returns a Swap that attaches and drops parts without blocking inserts. If `is_guarded` is true,
// concurrent queries see each row exactly once.
std::unique_ptr<Swap> make_online_swap(SwapContext swap_context, bool is_guarded,
                                       SwapObserver observer = {});

// Returns a Swap for servers without a durable DROP PART. It renames the table, with `rename_mutex`
// locked, and replaces entire partitions.
std::unique_ptr<Swap> make_offline_swap(SwapContext swap_context, std::shared_mutex& rename_mutex);

}  // namespace shunt::clickhouse
