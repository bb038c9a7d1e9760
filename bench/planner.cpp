// Benchmarks the planners on synthetic clusters, without a server. planner.py parses the output.

#include <sys/resource.h>

#include <array>
#include <chrono>
#include <cmath>
#include <format>
#include <print>
#include <random>

#include "base/units.h"
#include "clickhouse/planner/balance.h"
#include "clickhouse/planner/batching.h"
#include "clickhouse/planner/key_planner.h"

namespace shunt::clickhouse {
namespace {

struct TopologyChange {
  std::string_view name;
  // Both values are percentages of the total shard count.
  size_t new_shard_percent = 0;
  size_t drained_shard_percent = 0;
  bool has_sharding_key = false;
};

constexpr std::array kTopologyChanges = {TopologyChange{"add 1%", 1}, TopologyChange{"double", 50},
                                         TopologyChange{"drain 10%", 0, 10},
                                         TopologyChange{"add 1% by key", 1, 0, true}};

struct Scenario {
  TopologyChange topology_change;
  size_t shard_count = 0;  // The count includes the new shards.
  size_t part_count = 0;
  size_t partition_count = 0;
  bool collapses_rows = false;
};

// Generates parts of 1 MiB to 1 GiB on the existing shards of `scenario`. The new shards are empty.
PartsByShard generate_parts(const Scenario& scenario) {
  const size_t old_shard_count =
      scenario.shard_count -
      scenario.shard_count * scenario.topology_change.new_shard_percent / 100;
  std::mt19937 random_engine(1);
  std::uniform_real_distribution<double> log2_size_distribution(20, 30);
  PartsByShard parts_by_shard(scenario.shard_count);
  for (size_t block_number = 0; block_number < scenario.part_count; ++block_number) {
    size_t partition_number =
        1'000'000 + block_number * scenario.partition_count / scenario.part_count;
    auto size_bytes = static_cast<uint64_t>(std::exp2(log2_size_distribution(random_engine)));
    parts_by_shard[random_engine() % old_shard_count].push_back(
        {std::format("{0}_{1}_{1}_0", partition_number, block_number), size_bytes / 100,
         size_bytes});
  }
  return parts_by_shard;
}

// Generates placements in which one part in ten belongs entirely on the next shard, and the other
// parts have rows for every shard.
PartPlacements generate_placements(const PartsByShard& parts_by_shard) {
  PartPlacements placements(parts_by_shard.size());
  for (size_t shard_index = 0; shard_index < parts_by_shard.size(); ++shard_index) {
    for (const Part& part : parts_by_shard[shard_index]) {
      placements[shard_index][part.name] =
          part.row_count % 10 == 0
              ? PartPlacement{part.row_count,
                              ShardNumber::from_index((shard_index + 1) % parts_by_shard.size())}
              : PartPlacement{part.row_count / 2};
    }
  }
  return placements;
}

std::vector<double> compute_target_sizes(const Scenario& scenario,
                                         const PartsByShard& parts_by_shard,
                                         const std::vector<uint64_t>& shard_weights) {
  std::set<ShardNumber> drained_shards;
  while (drained_shards.size() <
         scenario.shard_count * scenario.topology_change.drained_shard_percent / 100) {
    drained_shards.insert(ShardNumber::from_index(drained_shards.size()));
  }
  return drained_shards.empty()
             ? compute_weighted_targets(parts_by_shard, shard_weights)
             : compute_drain_targets(parts_by_shard, shard_weights, drained_shards);
}

int64_t get_peak_rss_kib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

void run_scenario(const Scenario& scenario) {
  const PartsByShard parts_by_shard = generate_parts(scenario);
  const PartPlacements placements = scenario.topology_change.has_sharding_key
                                        ? generate_placements(parts_by_shard)
                                        : PartPlacements();
  const BatchingOptions batching_options{std::vector<uint64_t>(scenario.shard_count, 1),
                                         scenario.collapses_rows, scenario.collapses_rows};

  const auto start_time = std::chrono::steady_clock::now();
  PartMoves part_moves = scenario.topology_change.has_sharding_key
                             ? plan_moves_by_key(parts_by_shard, placements)
                             : plan_balance(parts_by_shard,
                                            compute_target_sizes(scenario, parts_by_shard,
                                                                 batching_options.shard_weights),
                                            scenario.collapses_rows);
  const auto units = batch_part_moves(std::move(part_moves), parts_by_shard, batching_options);
  const std::chrono::duration<double> elapsed_time = std::chrono::steady_clock::now() - start_time;

  std::println("{}\t{}\t{}\t{} of {} shards, {} partitions{}, {} units", scenario.part_count,
               elapsed_time.count(), get_peak_rss_kib(), scenario.topology_change.name,
               format_count(scenario.shard_count), format_count(scenario.partition_count),
               scenario.collapses_rows ? " that fold" : "", format_count(units.size()));
}

}  // namespace
}  // namespace shunt::clickhouse

int main() {
  using shunt::clickhouse::kTopologyChanges;
  using shunt::clickhouse::run_scenario;
  for (const auto& topology_change : kTopologyChanges) {
    for (size_t partition_count : {10, 1000, 50'000}) {
      for (bool collapses_rows : {false, true})
        run_scenario({topology_change, 100, 100'000, partition_count, collapses_rows});
    }
  }
  run_scenario({kTopologyChanges[1], 100, 1'000'000, 500'000, false});
  run_scenario({kTopologyChanges[1], 1000, 1'000'000, 10, false});
  run_scenario({kTopologyChanges[3], 1000, 1'000'000, 10, true});
}
