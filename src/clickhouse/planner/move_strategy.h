#pragma once

#include <memory>

#include "clickhouse/planner/part_inventory.h"

namespace shunt::clickhouse {

// Decides which parts of a table a command (rebalance, drain or move) must move, and to which
// shards.
class MoveStrategy {
 public:
  virtual ~MoveStrategy() = default;

  // Returns the command name, for example "rebalance".
  virtual std::string get_name() const = 0;
  // Returns the text that distinguishes this job from others with the same command name. It is part
  // of the job key, so its format must not change.
  virtual std::string get_description() const = 0;

  // Throws PreconditionError if the strategy is not applicable to `table`.
  virtual void validate_table(const Table& table) const = 0;
  // Returns the moves that remain, given `inventory`. Throws PreconditionError if the requested
  // move is invalid.
  virtual PartMoves plan_moves(const Table& table, const PartInventory& inventory) const = 0;
  // Returns glob patterns for the partition ids to move. An empty list selects all partitions.
  virtual std::vector<std::string> get_partition_patterns() const = 0;
  // Returns whether the job ends after one complete pass, regardless of concurrent inserts.
  virtual bool is_single_pass() const { return false; }
  // Returns whether moving `part` from `source_shard` completes the job.
  virtual bool is_completed_by_part(ShardNumber /*source_shard*/, const Part& /*part*/) const {
    return false;
  }
  virtual bool is_completed_by_any_commit() const { return false; }
  // Returns the warnings that are printed with the plan.
  virtual std::vector<std::string> get_warnings(const Table& /*table*/) const { return {}; }
};

std::unique_ptr<MoveStrategy> make_rebalance_strategy(std::vector<std::string> partition_patterns);
std::unique_ptr<MoveStrategy> make_drain_strategy(std::set<ShardNumber> drained_shards,
                                                  std::vector<std::string> partition_patterns);

struct MoveRequest {
  // The caller sets either `part_name` or `partition_id`.
  std::string part_name;
  std::string partition_id;
  ShardNumber source_shard;
  ShardNumber target_shard;
};
std::unique_ptr<MoveStrategy> make_move_strategy(MoveRequest request);

}  // namespace shunt::clickhouse
