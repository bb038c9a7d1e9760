#include "clickhouse/planner/balance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <queue>
#include <span>

#include "base/units.h"

namespace shunt::clickhouse {
namespace {

// The planner uses a tighter tolerance than kBalanceTolerance, because rewritten rows compress
// differently.
constexpr double kPlanningTolerance = 0.02;
// A part with fewer rows consists mostly of fixed overhead, so splitting it would not divide its
// size proportionally.
constexpr uint64_t kMinRowsToSplit = 1000;
// A partition with at least this many bytes per shard is significant; see
// Partition::is_significant.
constexpr uint64_t kSignificantBytesPerShard = 64 * kMiB;

double compute_sum(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end());
}

// Returns the size of `part` in bytes, but at least 1, so that a drain also moves empty parts.
double get_part_size(const Part& part) {
  return static_cast<double>(std::max<uint64_t>(part.size_bytes, 1));
}

std::vector<double> get_shard_sizes(const PartsByShard& parts_by_shard) {
  std::vector<double> shard_sizes(parts_by_shard.size());
  for (size_t shard_index = 0; shard_index < parts_by_shard.size(); ++shard_index) {
    for (const Part& part : parts_by_shard[shard_index])
      shard_sizes[shard_index] += get_part_size(part);
  }
  return shard_sizes;
}

// Parts of one partition on one shard that are moved or split together.
struct PartGroup {
  size_t shard_index = 0;
  std::span<const Part> parts;
  double size_bytes = 0;
  uint64_t row_count = 0;
  double remaining_bytes = 0;               // These bytes are not yet assigned to another shard.
  std::map<size_t, double> assigned_bytes;  // The key is the destination's shard index.
};

struct Partition {
  std::vector<PartGroup> groups;
  double size_bytes = 0;
  // Whether queries on this partition gain enough from an additional shard to justify a split.
  bool is_significant = false;
};

// Groups the parts in `parts_by_shard` by partition and returns the partitions, newest first.
std::vector<Partition> group_by_partition(const PartsByShard& parts_by_shard, double total_bytes,
                                          bool should_keep_partitions_together) {
  std::map<std::string, Partition, PartitionIdLess> partitions_by_id;
  for (size_t shard_index = 0; shard_index < parts_by_shard.size(); ++shard_index) {
    for (const Part& part : parts_by_shard[shard_index]) {
      Partition& partition = partitions_by_id[part.get_partition_id()];
      auto& groups = partition.groups;
      if (!should_keep_partitions_together || groups.empty() ||
          groups.back().shard_index != shard_index) {
        groups.push_back({shard_index, {&part, 0}});
      }
      PartGroup& group = groups.back();
      group.parts = {group.parts.data(), group.parts.size() + 1};
      group.remaining_bytes = group.size_bytes += get_part_size(part);
      group.row_count += part.row_count;
      partition.size_bytes += get_part_size(part);
    }
  }
  std::vector<Partition> partitions;
  for (auto it = partitions_by_id.rbegin(); it != partitions_by_id.rend(); ++it) {
    Partition& partition = it->second;
    partition.is_significant =
        partitions.empty() || partition.size_bytes >= total_bytes / 100 ||
        partition.size_bytes >=
            static_cast<double>(kSignificantBytesPerShard * parts_by_shard.size());
    partitions.push_back(std::move(partition));
  }
  return partitions;
}

PartMove make_part_move(const PartGroup& group) {
  std::map<size_t, double> bytes_by_shard = group.assigned_bytes;
  bytes_by_shard[group.shard_index] = group.remaining_bytes;
  PartMove part_move{ShardNumber::from_index(group.shard_index),
                     Parts(group.parts.begin(), group.parts.end())};
  double cumulative_bytes = 0;
  int cumulative_slices = 0;
  double outgoing_fraction = 0;
  for (auto [shard_index, shard_bytes] : bytes_by_shard) {
    cumulative_bytes += shard_bytes;
    auto slice_count =
        static_cast<int>(std::lround(cumulative_bytes / group.size_bytes * kSliceCount)) -
        cumulative_slices;
    cumulative_slices += slice_count;
    if (slice_count > 0)
      part_move.targets.push_back({ShardNumber::from_index(shard_index), slice_count});
    if (shard_index != group.shard_index)
      outgoing_fraction += static_cast<double>(slice_count) / kSliceCount;
  }
  if (part_move.targets.size() > 1) part_move.routing = PartMove::Routing::kSplit;
  part_move.outgoing_bytes =
      std::llround(outgoing_fraction * static_cast<double>(get_total_bytes(part_move.parts)));
  return part_move;
}

// The part groups of one source shard, keyed by PartGroup::remaining_bytes.
using GroupsBySize = std::multimap<double, PartGroup*>;

// Returns the largest group with at most `max_bytes` remaining, or groups.end() if there is none.
GroupsBySize::iterator find_largest_fitting_group(GroupsBySize& groups, double max_bytes) {
  auto larger_it = groups.upper_bound(max_bytes);
  return larger_it == groups.begin() ? groups.end() : std::prev(larger_it);
}

// Returns the smallest splittable group with more than `max_bytes` remaining, because a split
// rewrites the entire group. Falls back to find_largest_fitting_group().
GroupsBySize::iterator find_group_to_split(GroupsBySize& groups, double max_bytes) {
  auto it = std::find_if(groups.upper_bound(max_bytes), groups.end(), [](const auto& entry) {
    return entry.second->row_count >= kMinRowsToSplit;
  });
  return it == groups.end() ? find_largest_fitting_group(groups, max_bytes) : it;
}

// The planning state of one shard, which is either a source or a destination. All amounts are bytes
// to send for a source and bytes to receive for a destination.
struct ShardBudget {
  double target_bytes = 0;
  bool is_source = false;
  // The bytes that must still move for the shard to reach `target_bytes`.
  double remaining_quota = 0;
  // The sum of the partition quotas so far, minus the bytes that have been assigned.
  double backlog_bytes = 0;
  // The portion of `remaining_quota` that is reserved for later significant partitions.
  double reserved_bytes = 0;

  // The bytes of the current partition that the shard would store in an ideal distribution.
  double ideal_bytes = 0;
  // The bytes of the current partition that must move for the shard to store `ideal_bytes`.
  double imbalance_bytes = 0;
  // The unassigned portion of the quota that was allotted to the current partition.
  double partition_quota = 0;

  double get_tolerance_bytes() const { return kPlanningTolerance * target_bytes; }
  double get_required_bytes() const {
    return std::max(0.0, remaining_quota - get_tolerance_bytes());
  }
  // Returns the bytes that a destination needs to reach half of `ideal_bytes`, capped at
  // `partition_quota`.
  double get_deficit_bytes() const {
    return std::max(0.0, std::min(imbalance_bytes - ideal_bytes / 2, partition_quota));
  }
};

// Allots each shard's quota to the partitions in proportion to the shard's imbalance in each
// partition. Quota that entire parts cannot fill carries over to the next partition, and splits
// fill the final remainder.
class Balancer {
 public:
  Balancer(const PartsByShard& parts_by_shard, const std::vector<double>& target_sizes,
           bool should_keep_partitions_together)
      : total_bytes_(compute_sum(target_sizes)),
        partitions_(
            group_by_partition(parts_by_shard, total_bytes_, should_keep_partitions_together)) {
    for (double shard_size : get_shard_sizes(parts_by_shard)) {
      double target_bytes = target_sizes[budgets_.size()];
      const ShardBudget& budget = budgets_.emplace_back(ShardBudget{
          target_bytes, shard_size > target_bytes, std::abs(shard_size - target_bytes)});
      if (shard_size < target_bytes) destinations_.push_back(budgets_.size() - 1);
      if (shard_size != target_bytes)
        get_headroom_bytes(!budget.is_source) +=
            budget.remaining_quota + budget.get_tolerance_bytes();
      get_headroom_bytes(budget.is_source) -= budget.get_required_bytes();
    }
  }

  PartMoves plan_moves() {
    auto is_balanced = [](const ShardBudget& budget) {
      return budget.remaining_quota <= kBalanceTolerance * budget.target_bytes;
    };
    if (destinations_.empty() || std::ranges::all_of(budgets_, is_balanced)) return {};
    distribute_partitions();
    assign_remaining_quotas();

    PartMoves part_moves;
    for (const Partition& partition : partitions_) {
      for (const PartGroup& group : partition.groups) {
        if (group.assigned_bytes.empty()) continue;
        PartMove part_move = make_part_move(group);
        if (part_move.targets != std::vector<MoveTarget>{{part_move.source_shard}})
          part_moves.push_back(std::move(part_move));
      }
    }
    return part_moves;
  }

 private:
  // Returns the total bytes that all sources (if `is_source`) or all destinations may move beyond
  // their required bytes. Exceeding it would leave too little capacity on the opposite side for the
  // remaining shards' required bytes.
  double& get_headroom_bytes(bool is_source) { return headroom_bytes_[is_source ? 1 : 0]; }

  // Returns the maximum bytes that the shard of `budget` may still move so that every shard can end
  // within kPlanningTolerance.
  double get_max_transfer_bytes(const ShardBudget& budget) {
    return std::min(budget.remaining_quota + budget.get_tolerance_bytes(),
                    budget.get_required_bytes() + get_headroom_bytes(budget.is_source)) -
           budget.reserved_bytes;
  }

  void compute_imbalances(const Partition& partition) {
    const double partition_fraction = partition.size_bytes / total_bytes_;
    for (ShardBudget& budget : budgets_) {
      budget.ideal_bytes = budget.target_bytes * partition_fraction;
      budget.imbalance_bytes = budget.is_source ? -budget.ideal_bytes : budget.ideal_bytes;
    }
    for (const PartGroup& group : partition.groups) {
      ShardBudget& budget = budgets_[group.shard_index];
      budget.imbalance_bytes += budget.is_source ? group.size_bytes : -group.size_bytes;
    }
  }

  void index_source_groups(Partition& partition) {
    for (PartGroup& group : partition.groups) {
      if (budgets_[group.shard_index].is_source && group.remaining_bytes > 0) {
        groups_by_source_[group.shard_index].emplace(group.remaining_bytes, &group);
      }
    }
  }

  void assign_bytes(PartGroup& group, size_t destination, double transfer_bytes) {
    group.remaining_bytes -= transfer_bytes;
    group.assigned_bytes[destination] += transfer_bytes;
    surplus_bytes_ -= std::max(0.0, transfer_bytes - budgets_[destination].get_deficit_bytes());
    for (ShardBudget* budget : {&budgets_[group.shard_index], &budgets_[destination]}) {
      get_headroom_bytes(budget->is_source) -=
          std::max(0.0, transfer_bytes - budget->get_required_bytes());
      for (double* counter : {&budget->remaining_quota, &budget->backlog_bytes,
                              &budget->imbalance_bytes, &budget->partition_quota})
        *counter -= transfer_bytes;
    }
  }

  // Repeatedly assigns bytes from the source with the largest `backlog_bytes` to the destination
  // that can receive the most bytes. `get_requested_bytes` limits a shard's next transfer, and
  // `select_group` selects the part group.
  void match_shards(auto select_group, auto get_requested_bytes) {
    auto get_transfer_limit = [&](size_t shard_index) {
      return std::min(get_requested_bytes(budgets_[shard_index]),
                      get_max_transfer_bytes(budgets_[shard_index]));
    };
    std::priority_queue<std::pair<double, size_t>> source_queue;
    std::priority_queue<std::pair<double, size_t>> destination_queue;
    for (auto& [source, groups] : groups_by_source_) {
      if (select_group(groups, get_transfer_limit(source)) != groups.end())
        source_queue.emplace(budgets_[source].backlog_bytes, source);
    }
    if (source_queue.empty()) return;
    auto enqueue_destination = [&](size_t destination) {
      if (double transfer_bytes = get_transfer_limit(destination); transfer_bytes >= 1)
        destination_queue.emplace(transfer_bytes, destination);
    };
    for (size_t destination : destinations_) enqueue_destination(destination);
    while (!source_queue.empty() && !destination_queue.empty()) {
      size_t source = source_queue.top().second;
      auto [queued_capacity, destination] = destination_queue.top();
      if (get_transfer_limit(destination) < queued_capacity) {
        destination_queue.pop();
        enqueue_destination(destination);
        continue;
      }
      source_queue.pop();
      GroupsBySize& groups = groups_by_source_[source];
      double transfer_bytes = std::min(get_transfer_limit(source), get_transfer_limit(destination));
      auto group_it = select_group(groups, transfer_bytes);
      if (transfer_bytes < 1 || group_it == groups.end()) continue;
      PartGroup& group = *groups.extract(group_it).mapped();
      assign_bytes(group, destination, std::min(transfer_bytes, group.remaining_bytes));
      if (group.remaining_bytes > 0) groups.emplace(group.remaining_bytes, &group);
      source_queue.emplace(budgets_[source].backlog_bytes, source);
    }
  }

  void distribute_partitions() {
    std::vector<double> total_imbalances(budgets_.size());
    std::vector<double> significant_imbalances(budgets_.size());
    for (const Partition& partition : partitions_) {
      compute_imbalances(partition);
      for (size_t shard_index = 0; shard_index < budgets_.size(); ++shard_index) {
        total_imbalances[shard_index] += std::max(0.0, budgets_[shard_index].imbalance_bytes);
        if (partition.is_significant)
          significant_imbalances[shard_index] +=
              std::max(0.0, budgets_[shard_index].imbalance_bytes);
      }
    }
    std::vector<double> quota_ratios(budgets_.size());
    for (size_t shard_index = 0; shard_index < budgets_.size(); ++shard_index) {
      if (total_imbalances[shard_index] > 0)
        quota_ratios[shard_index] =
            budgets_[shard_index].remaining_quota / total_imbalances[shard_index];
      budgets_[shard_index].reserved_bytes =
          significant_imbalances[shard_index] * quota_ratios[shard_index] / 2;
    }
    for (Partition& partition : partitions_) {
      compute_imbalances(partition);
      for (size_t shard_index = 0; shard_index < budgets_.size(); ++shard_index) {
        ShardBudget& budget = budgets_[shard_index];
        budget.backlog_bytes += budget.partition_quota =
            std::max(0.0, budget.imbalance_bytes) * quota_ratios[shard_index];
        if (partition.is_significant) budget.reserved_bytes -= budget.partition_quota / 2;
      }
      distribute_partition(partition);
    }
  }

  void distribute_partition(Partition& partition) {
    index_source_groups(partition);
    // A shard should store between 0.5 and 1.5 times its `ideal_bytes` of a significant partition.
    auto get_partition_capacity = [&](const ShardBudget& budget) {
      if (!partition.is_significant) return total_bytes_;
      return std::min(budget.imbalance_bytes + budget.ideal_bytes / 2,
                      budget.is_source
                          ? total_bytes_
                          : budget.get_deficit_bytes() + std::max(0.0, surplus_bytes_));
    };
    surplus_bytes_ = 0;
    for (const ShardBudget& budget : budgets_) {
      surplus_bytes_ += budget.is_source ? std::max(0.0, std::min(get_partition_capacity(budget),
                                                                  get_max_transfer_bytes(budget)))
                                         : -budget.get_deficit_bytes();
    }
    match_shards(find_largest_fitting_group, [&](const ShardBudget& budget) {
      return std::min(budget.backlog_bytes, get_partition_capacity(budget));
    });
    match_shards(find_largest_fitting_group, [&](const ShardBudget& budget) {
      return budget.is_source ? get_partition_capacity(budget)
                              : std::min(budget.backlog_bytes, get_partition_capacity(budget));
    });
    if (partition.is_significant) {
      auto is_eligible = [](const ShardBudget& budget) {
        return budget.is_source || (budget.get_deficit_bytes() > budget.ideal_bytes / 100 &&
                                    budget.partition_quota > budget.ideal_bytes / 10);
      };
      match_shards(find_largest_fitting_group, [&](const ShardBudget& budget) {
        return is_eligible(budget) ? get_partition_capacity(budget) : 0;
      });
      for (double tolerance_factor : {0, 1}) {
        match_shards(find_group_to_split, [&](const ShardBudget& budget) {
          double max_bytes = std::min(get_partition_capacity(budget),
                                      budget.remaining_quota - budget.reserved_bytes +
                                          tolerance_factor * budget.get_tolerance_bytes());
          return !is_eligible(budget) ? 0
                 : budget.is_source   ? max_bytes
                                      : std::min(max_bytes, budget.partition_quota);
        });
      }
    }
    groups_by_source_.clear();
  }

  void assign_remaining_quotas() {
    for (Partition& partition : partitions_) index_source_groups(partition);
    auto assign_required_bytes = [&](auto select_group, double tolerance_factor) {
      for (bool is_source : {true, false}) {
        match_shards(select_group, [&](const ShardBudget& budget) {
          return budget.is_source == is_source && budget.get_required_bytes() < 1
                     ? 0
                     : budget.remaining_quota + tolerance_factor * budget.get_tolerance_bytes();
        });
      }
    };
    assign_required_bytes(find_largest_fitting_group, 1);
    assign_required_bytes(find_group_to_split, 0);
    assign_required_bytes(find_group_to_split, 1);

    // A shard whose `target_bytes` is 0 must be emptied, even of groups that exceed every
    // destination's quota.
    for (const auto& [source, groups] : groups_by_source_) {
      if (budgets_[source].target_bytes > 0) continue;
      for (auto it = groups.rbegin(); it != groups.rend(); ++it) {
        auto get_remaining_quota = [&](size_t destination) {
          return budgets_[destination].remaining_quota;
        };
        assign_bytes(*it->second, std::ranges::max(destinations_, {}, get_remaining_quota),
                     it->first);
      }
    }
  }

  double total_bytes_;
  std::vector<Partition> partitions_;
  std::vector<ShardBudget> budgets_;  // The index is the shard index.
  std::vector<size_t> destinations_;
  std::array<double, 2> headroom_bytes_{};
  // The bytes of the current partition that sources can send beyond all destinations' deficits.
  double surplus_bytes_ = 0;
  std::map<size_t, GroupsBySize> groups_by_source_;  // The key is the source's shard index.
};

}  // namespace

std::vector<double> compute_weighted_targets(const PartsByShard& parts_by_shard,
                                             const std::vector<uint64_t>& shard_weights) {
  std::vector<double> target_sizes(shard_weights.begin(), shard_weights.end());
  double bytes_per_weight =
      compute_sum(get_shard_sizes(parts_by_shard)) / compute_sum(target_sizes);
  for (double& target_bytes : target_sizes) target_bytes *= bytes_per_weight;
  return target_sizes;
}

std::vector<double> compute_drain_targets(const PartsByShard& parts_by_shard,
                                          const std::vector<uint64_t>& shard_weights,
                                          const std::set<ShardNumber>& drained_shards) {
  const std::vector<double> shard_sizes = get_shard_sizes(parts_by_shard);
  auto compute_targets_for_ratio = [&](double bytes_per_weight) {
    std::vector<double> target_sizes(shard_sizes.size());
    for (size_t i = 0; i < shard_sizes.size(); ++i) {
      if (drained_shards.contains(ShardNumber::from_index(i))) continue;
      target_sizes[i] =
          std::max(shard_sizes[i], bytes_per_weight * static_cast<double>(shard_weights[i]));
    }
    return target_sizes;
  };
  double min_ratio = 0;
  double max_ratio = compute_sum(shard_sizes);
  for (int iteration = 0; iteration < 100; ++iteration) {
    double bytes_per_weight = (min_ratio + max_ratio) / 2;
    (compute_sum(compute_targets_for_ratio(bytes_per_weight)) < compute_sum(shard_sizes)
         ? min_ratio
         : max_ratio) = bytes_per_weight;
  }
  return compute_targets_for_ratio(min_ratio);
}

PartMoves plan_balance(const PartsByShard& parts_by_shard, const std::vector<double>& target_sizes,
                       bool should_keep_partitions_together) {
  return Balancer(parts_by_shard, target_sizes, should_keep_partitions_together).plan_moves();
}

}  // namespace shunt::clickhouse
