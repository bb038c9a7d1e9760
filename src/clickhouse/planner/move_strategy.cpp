#include "clickhouse/planner/move_strategy.h"

#include <algorithm>
#include <format>

#include "base/units.h"
#include "clickhouse/planner/balance.h"

namespace shunt::clickhouse {
namespace {

std::string format_partition_filter(const std::vector<std::string>& partition_patterns) {
  return partition_patterns.empty() ? "" : " partitions " + join_strings(partition_patterns, ",");
}

class RebalanceStrategy final : public MoveStrategy {
 public:
  explicit RebalanceStrategy(std::vector<std::string> partition_patterns)
      : partition_patterns_(std::move(partition_patterns)) {}

  std::string get_name() const override { return "rebalance"; }
  std::string get_description() const override {
    return format_partition_filter(partition_patterns_);
  }
  std::vector<std::string> get_partition_patterns() const override { return partition_patterns_; }

  void validate_table(const Table& table) const override {
    const std::string& engine = table.reference_table.ddl.engine;
    if (table.placement != Table::Placement::kNone) return;
    if (!engine.contains("Replacing") && !engine.contains("Collapsing")) return;
    throw PreconditionError(
        "table {} is a {} and {} has no sharding key, so clients choose the shard and a later "
        "update would not reach a moved row; add the clients' sharding key to the Distributed "
        "table",
        table.local_name.to_string(), engine, table.distributed_table.name.to_string());
  }

  PartMoves plan_moves(const Table& table, const PartInventory& inventory) const override {
    const PartsByShard& parts_by_shard = inventory.get_parts_by_shard();
    if (table.placement == Table::Placement::kKey)
      return plan_moves_by_key(parts_by_shard, inventory.get_placements());
    return plan_balance(parts_by_shard,
                        compute_weighted_targets(parts_by_shard, table.cluster->get_weights()),
                        table.collapses_rows());
  }

 private:
  std::vector<std::string> partition_patterns_;
};

class DrainStrategy final : public MoveStrategy {
 public:
  DrainStrategy(std::set<ShardNumber> drained_shards, std::vector<std::string> partition_patterns)
      : drained_shards_(std::move(drained_shards)),
        partition_patterns_(std::move(partition_patterns)) {}

  std::string get_name() const override { return "drain"; }
  std::string get_description() const override {
    return " shard " + format_shard_numbers() + format_partition_filter(partition_patterns_);
  }
  std::vector<std::string> get_partition_patterns() const override { return partition_patterns_; }

  void validate_table(const Table& table) const override {
    if (get_drained_weight(table) == table.cluster->get_total_weight()) {
      throw PreconditionError(
          "cannot drain shard {}: no shard with a positive weight would remain in cluster {} to "
          "receive the rows",
          format_shard_numbers(), table.cluster->get_name());
    }
    if (table.placement != Table::Placement::kKey || get_drained_weight(table) == 0) return;
    throw PreconditionError(
        "the sharding key {0} still routes rows to shard {1}. To drain it:\n"
        "  1. In cluster {2}, set <weight>0</weight> for shard {1} on every node.\n"
        "     Keep the shard in the cluster, so that queries still read it.\n"
        "  2. Run this command again. It redistributes all rows by the new weights.\n"
        "  3. Remove the shard from the cluster. With weight 0, this remaps no key.",
        table.distributed_table.sharding_key, format_shard_numbers(), table.cluster->get_name());
  }

  PartMoves plan_moves(const Table& table, const PartInventory& inventory) const override {
    const PartsByShard& parts_by_shard = inventory.get_parts_by_shard();
    if (table.placement != Table::Placement::kKey) {
      return plan_balance(
          parts_by_shard,
          compute_drain_targets(parts_by_shard, table.cluster->get_weights(), drained_shards_),
          table.collapses_rows());
    }
    PartPlacements placements = inventory.get_placements();
    // All rows on a drained shard count as misplaced, so that parts whose rows are all deleted are
    // moved too.
    for (ShardNumber shard : drained_shards_) {
      for (const Part& part : parts_by_shard[shard.get_index()]) {
        placements[shard.get_index()][part.name].misplaced_row_count = part.row_count;
      }
    }
    return plan_moves_by_key(parts_by_shard, placements);
  }

  std::vector<std::string> get_warnings(const Table& table) const override {
    if (table.is_order_sensitive() && table.placement == Table::Placement::kNone) {
      return {
          std::format("Stop writing to shard {} first: a row that is inserted there later is "
                      "treated as older than the rows already moved.",
                      format_shard_numbers())};
    }
    if (get_drained_weight(table) == 0) return {};
    return {std::format("Shard {} stays empty only if nothing writes to it: set its weight to 0.",
                        format_shard_numbers())};
  }

 private:
  uint64_t get_drained_weight(const Table& table) const {
    uint64_t total_weight = 0;
    for (ShardNumber shard : drained_shards_)
      total_weight += table.cluster->get_shard(shard).weight;
    return total_weight;
  }
  std::string format_shard_numbers() const {
    return join_strings(drained_shards_, ",",
                        [](ShardNumber shard) { return std::to_string(shard.value); });
  }

  std::set<ShardNumber> drained_shards_;
  std::vector<std::string> partition_patterns_;
};

class SingleMoveStrategy final : public MoveStrategy {
 public:
  explicit SingleMoveStrategy(MoveRequest request) : request_(std::move(request)) {
    if (!request_.part_name.empty())
      request_.partition_id = Part{request_.part_name}.get_partition_id();
  }

  std::string get_name() const override { return "move"; }
  std::string get_description() const override {
    return std::format(" {} from shard {} to {}", describe_request(), request_.source_shard.value,
                       request_.target_shard.value);
  }
  std::vector<std::string> get_partition_patterns() const override {
    return {request_.partition_id};
  }
  bool is_single_pass() const override { return true; }
  bool is_completed_by_any_commit() const override { return !request_.part_name.empty(); }
  bool is_completed_by_part(ShardNumber source_shard, const Part& part) const override {
    return source_shard == request_.source_shard && part.name == request_.part_name;
  }

  void validate_table(const Table& table) const override {
    if (table.cluster->get_shard(request_.source_shard).number ==
        table.cluster->get_shard(request_.target_shard).number) {
      throw PreconditionError(
          "the source and the target are both shard {}; specify a different target shard",
          request_.target_shard.value);
    }
  }

  PartMoves plan_moves(const Table& table, const PartInventory& inventory) const override {
    PartMoves part_moves;
    for (const Part& part : inventory.get_parts_by_shard()[request_.source_shard.get_index()]) {
      if (request_.part_name.empty() ? part.get_partition_id() != request_.partition_id
                                     : part.name != request_.part_name)
        continue;
      if (table.placement == Table::Placement::kKey) check_target_owns_rows(table, inventory, part);
      part_moves.push_back(
          PartMove::create_single_target(request_.source_shard, {part}, request_.target_shard));
    }
    if (part_moves.empty() &&
        (!request_.part_name.empty() ||
         inventory.get_parts_by_shard()[request_.target_shard.get_index()].empty())) {
      throw PreconditionError(
          "shard {} has no active {}; check system.parts, because it may already have been merged "
          "or moved",
          request_.source_shard.value, describe_request());
    }
    if (!request_.part_name.empty() && table.collapses_rows()) check_no_shared_sorting_keys(table);
    return part_moves;
  }

 private:
  std::string describe_request() const {
    return request_.part_name.empty() ? "partition " + request_.partition_id
                                      : "part " + request_.part_name;
  }

  void check_target_owns_rows(const Table& table, const PartInventory& inventory,
                              const Part& part) const {
    const auto& placements = inventory.get_placements()[request_.source_shard.get_index()];
    auto it = placements.find(part.name);
    if (it == placements.end() || it->second.single_owner == request_.target_shard) return;
    throw PreconditionError(
        "according to the sharding key {}, part {} has rows that do not belong on shard {}; run "
        "`shunt clickhouse rebalance` to move every row to the shard that owns its key",
        table.distributed_table.sharding_key, part.name, request_.target_shard.value);
  }

  void check_no_shared_sorting_keys(const Table& table) const {
    uint64_t overlapping_row_count =
        table.cluster->get_shard(request_.source_shard)
            .get_primary_replica()
            .query_uint64(
                std::format("SELECT count() FROM {0} WHERE _partition_id = {1} AND _part != {2}"
                            " AND {3} IN (SELECT {3} FROM {0} WHERE _part = {2})",
                            table.local_name.to_sql(), quote_literal(request_.partition_id),
                            quote_literal(request_.part_name), table.build_collapse_key_sql()));
    if (overlapping_row_count == 0) return;
    throw PreconditionError(
        "part {} shares sorting keys with {} in other parts, and FINAL cannot collapse rows across "
        "shards; move the entire partition with --partition {}",
        request_.part_name, format_plural(overlapping_row_count, "row"), request_.partition_id);
  }

  MoveRequest request_;
};

}  // namespace

std::unique_ptr<MoveStrategy> make_rebalance_strategy(std::vector<std::string> partition_patterns) {
  return std::make_unique<RebalanceStrategy>(std::move(partition_patterns));
}

std::unique_ptr<MoveStrategy> make_drain_strategy(std::set<ShardNumber> drained_shards,
                                                  std::vector<std::string> partition_patterns) {
  return std::make_unique<DrainStrategy>(std::move(drained_shards), std::move(partition_patterns));
}

std::unique_ptr<MoveStrategy> make_move_strategy(MoveRequest request) {
  return std::make_unique<SingleMoveStrategy>(std::move(request));
}

}  // namespace shunt::clickhouse
