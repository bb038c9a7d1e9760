#include "clickhouse/job/table_mover.h"

#include <algorithm>
#include <atomic>
#include <format>

#include "base/parallel.h"
#include "base/units.h"
#include "clickhouse/client/storage.h"
#include "clickhouse/copy/unthrottled_context.h"
#include "clickhouse/job/preflight.h"
#include "clickhouse/model/codec.h"
#include "clickhouse/planner/batching.h"
#include "clickhouse/planner/cross_partition_keys.h"

namespace shunt::clickhouse {
namespace {

// A merge that changes copied rows makes their unit obsolete. After such a round, a remainder of up
// to kMaxRemainderBytes is copied with merges blocked, for at most kRemainderTimeout.
constexpr uint64_t kMaxRemainderBytes = 512 * kMiB;
constexpr std::chrono::seconds kRemainderTimeout(60);
constexpr std::string_view kRemainderPayload = "sweep";

constexpr int kMaxRounds = 20;
constexpr int kMaxStalledRounds = 5;

uint64_t sum_unit_bytes(const std::vector<PartMoves>& units) {
  uint64_t total_bytes = 0;
  for (const PartMoves& unit : units) total_bytes += get_total_bytes(unit);
  return total_bytes;
}

std::string format_unit_label(const Table& table, const PartMoves& part_moves) {
  std::set<std::string, PartitionIdLess> partition_ids;
  std::set<ShardNumber> source_shards;
  for (const PartMove& part_move : part_moves) {
    for (const Part& part : part_move.parts) partition_ids.insert(part.get_partition_id());
    if (part_move.outgoing_bytes > 0) source_shards.insert(part_move.source_shard);
  }
  return std::format(
      "{} {} of shard {}", table.local_name.to_string(),
      partition_ids.size() == 1
          ? "partition " + *partition_ids.begin()
          : std::format("partitions {} to {}", *partition_ids.begin(), *partition_ids.rbegin()),
      join_strings(source_shards, ",",
                   [](ShardNumber shard) { return std::to_string(shard.value); }));
}

}  // namespace

TableMover::TableMover(Table& table, const MoveStrategy* strategy, const MoveOptions& options)
    : table_(table),
      strategy_(strategy),
      options_(options),
      inventory_(table, strategy != nullptr ? strategy->get_partition_patterns()
                                            : std::vector<std::string>()) {}

const GuardPlan& TableMover::get_guard_plan() {
  if (!guard_plan_) guard_plan_ = plan_guard(table_);
  return *guard_plan_;
}

SwapCoordinator& TableMover::get_coordinator() {
  if (!coordinator_)
    coordinator_ = std::make_unique<SwapCoordinator>(table_, get_guard_plan(), options_);
  return *coordinator_;
}

void TableMover::run_preflight_checks() {
  check_table(table_, *strategy_, get_guard_plan(), options_);
}

std::vector<PartMoves> TableMover::plan_units(const std::stop_token& stop_token) {
  if (is_completed_) return {};
  inventory_.refresh_parts(stop_token);
  auto units = batch_part_moves(
      strategy_->plan_moves(table_, inventory_), inventory_.get_parts_by_shard(),
      {table_.cluster->get_weights(), table_.collapses_rows(), table_.is_order_sensitive(),
       options_.is_newest_first, options_.batch_size});
  if (!units.empty() && !has_cross_partition_keys_)
    has_cross_partition_keys_ = has_cross_partition_keys(table_, units, stop_token);
  if (!units.empty() && *has_cross_partition_keys_)
    units = {merge_units(table_, *strategy_, std::move(units))};
  const TransportSelector transport_selector(table_, options_);
  for (const PartMoves& unit : units) {
    for (const PartMove& part_move : unit) transport_selector.select_method(part_move);
  }
  check_disk_space(table_, units);
  update_shard_sizes(units);
  return units;
}

void TableMover::update_shard_sizes(const std::vector<PartMoves>& units) {
  const auto planned_sizes = estimate_final_shard_bytes(inventory_.get_parts_by_shard(), units,
                                                        table_.cluster->get_weights());
  shard_sizes_.clear();
  for (const Shard& shard : table_.cluster->get_shards()) {
    const size_t i = shard.number.get_index();
    shard_sizes_.push_back({table_.distributed_table.name.to_string(),
                            std::to_string(shard.number.value),
                            get_total_bytes(inventory_.get_parts_by_shard()[i]), planned_sizes[i]});
  }
}

void TableMover::record_committed_unit(const StagedUnit& unit) {
  for (const ShardChange& shard_change : unit.shard_changes) {
    const ShardNumber shard = resolve_shard(table_, shard_change).number;
    inventory_.record_placed_parts(shard, shard_change.new_parts);
    uint64_t& current_size = shard_sizes_.at(shard.get_index()).current_size;
    current_size += get_total_bytes(shard_change.new_parts);
    current_size -= std::min(current_size, get_total_bytes(shard_change.old_parts));
  }
}

void TableMover::recover_previous_job(job::JobContext& context) {
  if (!SwapCoordinator::has_leftover_state(table_)) return;
  get_coordinator().recover_swap();
  update_completion();
  context.log_message(
      std::format("recovered the state of an earlier run on {}", table_.local_name.to_string()));
  // Recovery may have restored the table's name, so its name-dependent metadata is read again.
  run_on_nodes(table_.get_nodes(), [&](const Node& node) {
    table_.local_tables[node.index] = read_local_table(node, table_.local_name);
  });
}

void TableMover::update_completion() {
  const SwapState& swap_state = coordinator_->get_swap_state();
  if (strategy_ == nullptr || swap_state.phase != SwapState::Phase::kDone) return;
  for (const ShardChange& shard_change : swap_state.shard_changes) {
    for (const Part& part : shard_change.old_parts) {
      is_completed_ = is_completed_ || strategy_->is_completed_by_part(
                                           resolve_shard(table_, shard_change).number, part);
    }
  }
}

std::vector<job::WorkUnit> TableMover::plan_next_round(const job::PlannerState& planner_state,
                                                       job::JobContext& context) {
  if (strategy_->is_single_pass() && round_count_ > 0 && planner_state.obsolete_unit_count == 0)
    return {};
  flush_distributed_queues(context);
  std::vector<PartMoves> units = plan_units(context.get_stop_token());
  if (units.empty() && table_.exists_on_all_nodes()) return {};
  bool had_lock = coordinator_ != nullptr;
  get_coordinator().prepare_table();
  if (!copier_)
    copier_ = std::make_unique<Copier>(table_, options_, coordinator_->get_rename_mutex());
  if (wait_for_mutations(units, context) || !had_lock) units = plan_units(context.get_stop_token());
  if (units.empty()) return {};
  check_round_limits(planner_state, units);

  uint64_t total_bytes = sum_unit_bytes(units);
  // A remainder round times out if copying is slow, so it is always followed by a regular round.
  is_remainder_round_ = !is_remainder_round_ && planner_state.obsolete_unit_count > 0 &&
                        total_bytes <= kMaxRemainderBytes;
  if (is_remainder_round_) {
    return {{table_.local_name.to_string() + " remainder", std::string(kRemainderPayload),
             total_bytes}};
  }
  std::vector<job::WorkUnit> work_units;
  for (PartMoves& unit : units) {
    work_units.push_back(
        {format_unit_label(table_, unit), encode_json(unit), get_total_bytes(unit)});
    unit = {};
  }
  return work_units;
}

void TableMover::check_round_limits(const job::PlannerState& planner_state,
                                    const std::vector<PartMoves>& units) {
  stalled_round_count_ = round_count_ > 0 && planner_state.done_unit_count == previous_done_count_
                             ? stalled_round_count_ + 1
                             : 0;
  previous_done_count_ = planner_state.done_unit_count;
  if (++round_count_ <= kMaxRounds && stalled_round_count_ < kMaxStalledRounds) return;
  throw NonRetryableError(
      "{} remains to be moved after {} rounds, including {}, because of concurrent merges, "
      "mutations or inserts. No data is lost; run the command again under lower write load, or "
      "exclude those partitions with --partitions",
      format_bytes(sum_unit_bytes(units)), round_count_ - 1,
      format_unit_label(table_, units.front()));
}

// Flushes the Distributed table's pending inserts, which were routed by the previous shard weights.
void TableMover::flush_distributed_queues(job::JobContext& context) const {
  const TableName& distributed_table = table_.distributed_table.name;
  if (!table_.exists_on_all_nodes()) return;  // A flush to a node without the table would fail.
  run_on_nodes(table_.get_nodes(), [&](const Node& node) {
    if (!node.get_dialect().supports_flush_distributed() ||
        node.query_uint64("SELECT sum(data_files) FROM system.distribution_queue WHERE " +
                          distributed_table.build_filter_sql()) == 0) {
      return;
    }
    node.execute_sql(
        "SYSTEM FLUSH DISTRIBUTED " + distributed_table.to_sql(),
        table_.make_long_query_options("deliver", QueryKind::kWrite, context.get_stop_token()));
  });
}

// Applies pending patches and waits for unfinished mutations, which would not reach a moved part.
// Returns true if there were any.
bool TableMover::wait_for_mutations(const std::vector<PartMoves>& units,
                                    job::JobContext& context) const {
  std::map<ShardNumber, std::set<std::string>> partition_ids_by_shard;
  for (const PartMoves& unit : units) {
    for (const PartMove& part_move : unit)
      partition_ids_by_shard[part_move.source_shard].merge(get_partition_ids(part_move.parts));
  }
  std::atomic<bool> has_waited = false;
  for_each_in_parallel(partition_ids_by_shard, [&](const auto& entry) {
    const Node& node = table_.cluster->get_shard(entry.first).get_primary_replica();
    Parts patched_parts = find_parts_with_pending_patches(
        node, table_.local_name, inventory_.get_parts_by_shard()[entry.first.get_index()]);
    for (const std::string& partition_id : get_partition_ids(patched_parts)) {
      if (!entry.second.contains(partition_id)) continue;
      QueryOptions query_options = table_.make_query_options("patch");
      query_options.url_parameters = "mutations_sync=0&alter_sync=0";
      node.execute_sql(std::format("ALTER TABLE {} APPLY PATCHES IN PARTITION ID {}",
                                   table_.local_name.to_sql(), quote_literal(partition_id)),
                       query_options);
      has_waited = true;
    }
  });
  run_on_nodes(table_.get_nodes(), [&](const Node& node) {
    auto has_no_pending_mutations = [&] {
      return read_mutation_status(node, table_.local_name).unfinished_count == 0;
    };
    if (units.empty() || has_no_pending_mutations()) return;
    has_waited = true;
    context.log_message(std::format("waiting for a mutation of {} on {}",
                                    table_.local_name.to_string(), node.get_name()));
    if (wait_until(has_no_pending_mutations, options_.wait_timeout, context.get_stop_token()))
      return;
    if (context.get_stop_token().stop_requested()) throw CancelledError();
    throw NonRetryableError(
        "timed out after {} (--patience) waiting for a mutation of {} on {}; check "
        "system.mutations",
        format_duration(options_.wait_timeout), table_.local_name.to_string(), node.get_name());
  });
  return has_waited;
}

void TableMover::copy_unit(job::WorkUnit& unit, job::JobContext& context) const {
  if (unit.payload == kRemainderPayload) return context.throttle_work(unit.size);
  if (!unit.step_data.empty())
    StagingTables(table_, decode_staged_unit(unit.step_data).token).drop_all_tables();
  const std::string token = generate_random_token();
  unit.step_data = encode_json(StagedUnit{token});
  try {
    PartMoves part_moves = decode_part_moves(unit.payload);
    unit.step_data =
        encode_json(copier_->copy_unit(part_moves, token, context, should_follow_merges()));
    unit.payload = encode_json(part_moves);
  } catch (const job::ObsoleteUnitError&) {
    StagingTables(table_, token).drop_all_tables();
    throw;
  }
}

void TableMover::verify_unit(job::WorkUnit& unit, job::JobContext& context) const {
  if (unit.payload == kRemainderPayload) return;
  StagedUnit staged_unit = decode_staged_unit(unit.step_data);
  copier_->verify_unit(decode_part_moves(unit.payload), staged_unit, context);
  unit.step_data = encode_json(staged_unit);
}

std::vector<int64_t> TableMover::commit_units(std::span<const job::WorkUnit> units) {
  if (units.front().payload == kRemainderPayload) {
    return move_remainder() ? std::vector{units.front().id} : std::vector<int64_t>();
  }
  std::vector<StagedUnit> staged_units;
  for (const job::WorkUnit& unit : units)
    staged_units.push_back(decode_staged_unit(unit.step_data));
  const auto committed_tokens = coordinator_->commit_units(staged_units);
  update_completion();
  std::vector<int64_t> committed_ids;
  for (size_t i = 0; i < units.size(); ++i) {
    if (std::ranges::count(committed_tokens, staged_units[i].token) == 0) continue;
    committed_ids.push_back(units[i].id);
    record_committed_unit(staged_units[i]);
  }
  return committed_ids;
}

bool TableMover::move_remainder() {
  try {
    std::vector<StagedUnit> staged_units;
    const bool is_committed = coordinator_->commit_with_merges_blocked([&] {
      update_completion();
      UnthrottledContext timeout_context(kRemainderTimeout);
      for (PartMoves& part_moves : plan_units(timeout_context.get_stop_token())) {
        staged_units.push_back(copier_->copy_unit(part_moves, generate_random_token(),
                                                  timeout_context, should_follow_merges()));
        copier_->verify_unit(part_moves, staged_units.back(), timeout_context);
      }
      return staged_units;
    });
    if (!is_committed) return false;
    for (const StagedUnit& unit : staged_units) record_committed_unit(unit);
    return true;
  } catch (const job::ObsoleteUnitError&) {
    return false;
  } catch (const CancelledError&) {
    return false;
  }
}

std::optional<std::string> TableMover::release_table(milliseconds timeout,
                                                     const std::stop_token& stop_token) {
  if (!coordinator_) return std::nullopt;
  auto stale_query = coordinator_->release_table(timeout, stop_token);
  if (!stale_query) {
    copier_.reset();
    coordinator_.reset();
  }
  return stale_query;
}

}  // namespace shunt::clickhouse
