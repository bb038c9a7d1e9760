#include "clickhouse/swap/part_operations.h"

#include <algorithm>
#include <atomic>
#include <format>

#include "base/parallel.h"
#include "clickhouse/client/storage.h"
#include "clickhouse/swap/swap_preconditions.h"

namespace shunt::clickhouse {
namespace {

Parts list_affected_parts(const SwapContext& swap_context, const Node& node,
                          const ShardChange& shard_change) {
  return list_parts(node, swap_context.table.local_name, get_partition_ids(shard_change));
}

template <typename KeyProjection>
Parts filter_matching_parts(Parts parts, const Parts& reference_parts,
                            KeyProjection key_projection) {
  std::set<std::string> reference_keys;
  for (const Part& part : reference_parts) reference_keys.insert(std::invoke(key_projection, part));
  std::erase_if(parts, [&](const Part& part) {
    return !reference_keys.contains(std::invoke(key_projection, part));
  });
  return parts;
}

Parts select_new_parts(const Parts& parts, const ShardChange& shard_change) {
  Parts new_parts = filter_matching_parts(parts, shard_change.new_parts, &Part::uuid);
  const Parts old_parts =
      filter_matching_parts(new_parts, shard_change.old_parts, &Part::get_name_prefix);
  std::erase_if(new_parts,
                [&](const Part& part) { return std::ranges::count(old_parts, part) > 0; });
  return new_parts;
}
Parts select_old_parts(const Parts& parts, const ShardChange& shard_change) {
  return filter_matching_parts(parts, shard_change.old_parts, &Part::get_name_prefix);
}

// Returns whether a new part would supersede a concurrently inserted row with the same key. An
// attached part gets the highest block number, although its rows are older than the insert.
bool supersedes_concurrent_insert(const SwapContext& swap_context,
                                  const std::vector<StagedUnit>& units,
                                  const ShardChange& shard_change) {
  const Node& node = resolve_shard(swap_context.table, shard_change).get_primary_replica();
  Parts inserted_parts = list_affected_parts(swap_context, node, shard_change);
  PartitionValues max_attached_blocks;
  std::set<std::string> swapped_part_names;
  for (const Part& part : select_new_parts(inserted_parts, shard_change)) {
    max_attached_blocks[part.get_partition_id()] = part.get_max_block();
    swapped_part_names.insert(part.name);
  }
  for (const Part& part : shard_change.old_parts) swapped_part_names.insert(part.name);
  std::erase_if(inserted_parts, [&](const Part& part) {
    return swapped_part_names.contains(part.name) ||
           !max_attached_blocks.contains(part.get_partition_id()) ||
           part.get_min_block() > max_attached_blocks[part.get_partition_id()];
  });
  if (inserted_parts.empty()) return false;

  uint64_t conflict_count = 0;
  for_each_staging_table(
      swap_context.table, units, shard_change, [&](const TableName& staging_table, const Parts&) {
        conflict_count += node.query_uint64(std::format(
            "SELECT count() FROM {0} WHERE ({1}) IN (SELECT {1} FROM {2} WHERE _part IN {3})"
            " SETTINGS transform_null_in = 1",
            staging_table.to_sql(),
            join_strings(swap_context.table.get_tie_key_expressions(), ", "),
            swap_context.table.local_name.to_sql(),
            quote_literal_list(inserted_parts, &Part::name)));
      });
  return conflict_count > 0;
}

using PartSelector = Parts (*)(const Parts&, const ShardChange&);

// OPTIMIZE can enqueue a replicated merge even while merges are blocked, and the source parts of
// that merge cannot be dropped. Such a part is skipped if `should_force` is set, and is an error
// otherwise.
Parts filter_droppable_parts(const SwapContext& swap_context, const Node& node, Parts parts) {
  const auto scheduled_part_names =
      list_scheduled_parts(swap_context.table, node, swap_context.table.local_name);
  std::erase_if(parts, [&](const Part& part) {
    if (!scheduled_part_names.contains(part.name)) return false;
    if (swap_context.should_force) return true;
    throw NonRetryableError(
        "cannot drop part {} on {}: an OPTIMIZE during the commit scheduled it for a merge. No "
        "data is lost, but its rows exist on two shards. Run `shunt clickhouse repair --force` to "
        "release the table, then remove the duplicate rows in partition {}",
        part.name, node.get_name(), part.get_partition_id());
  });
  return parts;
}

const Node& find_leader_replica(const SwapContext& swap_context, const ShardChange& shard_change) {
  const Shard& shard = resolve_shard(swap_context.table, shard_change);
  auto leader_it = std::ranges::find_if(shard.replicas, [&](const Node* node) {
    return !swap_context.table.is_replicated() ||
           node->query_uint64("SELECT is_leader FROM system.replicas WHERE " +
                              swap_context.table.local_name.build_filter_sql()) != 0;
  });
  return leader_it == shard.replicas.end() ? shard.get_primary_replica() : **leader_it;
}

void drop_selected_parts(const SwapContext& swap_context, const std::string& step_name,
                         PartSelector select_parts) {
  const Table& table = swap_context.table;
  const auto& shard_changes = swap_context.state_store.get_state().shard_changes;
  for_each_in_parallel(shard_changes, [&](const ShardChange& shard_change) {
    const Node& node = find_leader_replica(swap_context, shard_change);
    Parts parts = filter_droppable_parts(
        swap_context, node,
        select_parts(list_affected_parts(swap_context, node, shard_change), shard_change));
    if (parts.empty()) return;
    swap_context.sessions.execute_sql(
        node, step_name, build_alter_sql(table.local_name, parts, [](const Part& part) {
          return "DROP PART " + quote_literal(part.name);
        }));
  });
  sync_replicas(table, swap_context.sessions, table.local_name, shard_changes);
  run_on_replicas(
      table, shard_changes, [&](const Node& node, const ShardChange& shard_change, size_t) {
        Parts remaining_parts = filter_droppable_parts(
            swap_context, node,
            select_parts(list_affected_parts(swap_context, node, shard_change), shard_change));
        if (!remaining_parts.empty())
          throw RetryableError("part {} is still active on {} after DROP PART",
                               remaining_parts.front().name, node.get_name());
      });
}

void sync_file_cache(const SwapContext& swap_context, Parts ShardChange::* changed_parts) {
  run_on_replicas(
      swap_context.table, swap_context.state_store.get_state().shard_changes,
      [&](const Node& node, const ShardChange& shard_change, size_t) {
        if ((shard_change.*changed_parts).empty() || !node.get_dialect().supports_sync_file_cache())
          return;
        swap_context.sessions.execute_sql(node, "flush", "SYSTEM SYNC FILE CACHE");
      });
}

// Returns a part that may contain `new_part` after a merge or mutation removed its UUID, or null.
// `max_blocks` holds each partition's max block number before the attach.
const Part* find_rewritten_part(const Parts& parts, const ShardChange& shard_change,
                                const Part& new_part, const PartitionValues& max_blocks) {
  auto partition_parts =
      std::ranges::equal_range(parts, new_part.get_partition_id(), {}, &Part::get_partition_id);
  auto it = std::ranges::find_if(partition_parts, [&](const Part& part) {
    return part.get_max_block() > max_blocks.at(new_part.get_partition_id()) &&
           std::ranges::count(shard_change.new_parts, part.uuid, &Part::uuid) == 0 &&
           (part.get_min_block() != part.get_max_block() ||
            part.get_data_version() != part.get_min_block() ||
            (part.get_level() > new_part.get_level() && part.row_count == new_part.row_count));
  });
  return it == partition_parts.end() ? nullptr : &*it;
}

// Returns the elements of `shard_change.new_parts` whose UUIDs do not occur in `parts`.
Parts find_missing_new_parts(const Parts& parts, const ShardChange& shard_change) {
  std::set<std::string_view> active_uuids;
  for (const Part& part : parts) active_uuids.insert(part.uuid);
  Parts missing_parts = shard_change.new_parts;
  std::erase_if(missing_parts, [&](const Part& part) { return active_uuids.contains(part.uuid); });
  return missing_parts;
}

[[noreturn]] void throw_merged_part_error(const SwapContext& swap_context, const Node& node,
                                          const Part& part) {
  throw NonRetryableError(
      "while shunt was not running, {0} merged or mutated moved rows into part {1} of {2}, so they "
      "may now be on two shards. No data is lost. Remove the duplicate rows in partition {3}, then "
      "run `shunt clickhouse repair --force`",
      node.get_name(), part.name, swap_context.table.local_name.to_string(),
      part.get_partition_id());
}

}  // namespace

std::vector<PartitionValues> read_max_blocks(const SwapContext& swap_context) {
  const auto& shard_changes = swap_context.state_store.get_state().shard_changes;
  std::vector<PartitionValues> max_blocks(shard_changes.size());
  run_in_parallel(shard_changes.size(), [&](size_t i) {
    for (const std::string& partition_id : get_partition_ids(shard_changes[i].new_parts))
      max_blocks[i][partition_id] = -1;
    for (const Part& part : list_affected_parts(
             swap_context,
             resolve_shard(swap_context.table, shard_changes[i]).get_primary_replica(),
             shard_changes[i])) {
      auto block_it = max_blocks[i].find(part.get_partition_id());
      if (block_it != max_blocks[i].end()) block_it->second = part.get_max_block();
    }
  });
  return max_blocks;
}

void attach_new_parts(const SwapContext& swap_context, const std::vector<StagedUnit>& units) {
  const Table& table = swap_context.table;
  for_each_in_parallel(
      swap_context.state_store.get_state().shard_changes, [&](const ShardChange& shard_change) {
        for_each_staging_table(
            table, units, shard_change,
            [&](const TableName& staging_table, const Parts& new_parts) {
              swap_context.sessions.execute_sql(
                  resolve_shard(table, shard_change).get_primary_replica(), "attach",
                  build_attach_partitions_sql(table.local_name, get_partition_ids(new_parts),
                                              staging_table));
            });
      });
  sync_replicas(table, swap_context.sessions, table.local_name,
                swap_context.state_store.get_state().shard_changes);
}

bool verify_new_parts(const SwapContext& swap_context, const std::vector<StagedUnit>& units) {
  std::atomic<bool> is_valid = true;
  run_on_replicas(swap_context.table, swap_context.state_store.get_state().shard_changes,
                  [&](const Node& node, const ShardChange& shard_change, size_t) {
                    auto get_part_identities = [](const Parts& parts) {
                      std::multiset<std::pair<std::string, std::string>> part_identities;
                      for (const Part& part : parts) part_identities.emplace(part.uuid, part.hash);
                      return part_identities;
                    };
                    if (get_part_identities(select_new_parts(
                            list_affected_parts(swap_context, node, shard_change), shard_change)) !=
                        get_part_identities(shard_change.new_parts)) {
                      is_valid = false;
                    }
                  });
  if (!is_valid || !swap_context.table.is_order_sensitive()) return is_valid;
  for_each_in_parallel(swap_context.state_store.get_state().shard_changes,
                       [&](const ShardChange& shard_change) {
                         if (supersedes_concurrent_insert(swap_context, units, shard_change))
                           is_valid = false;
                       });
  return is_valid;
}

void flush_new_parts(const SwapContext& swap_context) {
  sync_file_cache(swap_context, &ShardChange::new_parts);
}

std::expected<void, std::string> check_committed_parts(const SwapContext& swap_context) {
  const SwapState& swap_state = swap_context.state_store.get_state();
  // Only partitions that still have old parts are checked: the user may have dropped the others.
  std::set<std::string> pending_partition_ids;
  for (const ShardChange& shard_change : swap_state.shard_changes) {
    pending_partition_ids.merge(get_partition_ids(select_old_parts(
        list_affected_parts(swap_context,
                            resolve_shard(swap_context.table, shard_change).get_primary_replica(),
                            shard_change),
        shard_change)));
  }
  for (size_t i = 0; i < swap_state.shard_changes.size(); ++i) {
    for (const Node* node :
         resolve_shard(swap_context.table, swap_state.shard_changes[i]).replicas) {
      const Parts parts = list_affected_parts(swap_context, *node, swap_state.shard_changes[i]);
      for (const Part& new_part : find_missing_new_parts(parts, swap_state.shard_changes[i])) {
        if (!pending_partition_ids.contains(new_part.get_partition_id())) continue;
        const Part* rewritten_part = find_rewritten_part(
            parts, swap_state.shard_changes[i], new_part, swap_state.partition_checkpoints[i]);
        if (rewritten_part != nullptr && rewritten_part->row_count >= new_part.row_count) continue;
        return std::unexpected(
            std::format("{} is missing the rows that the swap attached to partition {}",
                        node->get_name(), new_part.get_partition_id()));
      }
    }
  }
  return {};
}

void drop_old_parts(const SwapContext& swap_context) {
  drop_selected_parts(swap_context, "drop", select_old_parts);
  run_on_replicas(swap_context.table, swap_context.state_store.get_state().shard_changes,
                  [&](const Node& node, const ShardChange& shard_change, size_t) {
                    const Parts parts = swap_context.should_force
                                            ? Parts()
                                            : list_affected_parts(swap_context, node, shard_change);
                    for (const Part& old_part : shard_change.old_parts) {
                      for (const Part& part : std::ranges::equal_range(
                               parts, old_part.get_partition_id(), {}, &Part::get_partition_id)) {
                        if (part.covers_part(old_part))
                          throw_merged_part_error(swap_context, node, part);
                      }
                    }
                  });
  sync_file_cache(swap_context, &ShardChange::old_parts);  // Without the sync, a power failure
                                                           // could restore the dropped parts.
}

void drop_new_parts(const SwapContext& swap_context) {
  const SwapState& swap_state = swap_context.state_store.get_state();
  if (swap_state.partition_checkpoints.empty()) return;  // The swap did not reach the attach step.
  sync_replicas(swap_context.table, swap_context.sessions, swap_context.table.local_name,
                swap_state.shard_changes);
  run_on_replicas(swap_context.table, swap_state.shard_changes,
                  [&](const Node& node, const ShardChange& shard_change, size_t i) {
                    const Parts parts = list_affected_parts(swap_context, node, shard_change);
                    for (const Part& new_part : find_missing_new_parts(parts, shard_change)) {
                      const Part* part = find_rewritten_part(parts, shard_change, new_part,
                                                             swap_state.partition_checkpoints[i]);
                      if (part != nullptr && !swap_context.should_force)
                        throw_merged_part_error(swap_context, node, *part);
                    }
                  });
  drop_selected_parts(swap_context, "withdraw", select_new_parts);
  sync_file_cache(swap_context, &ShardChange::new_parts);
}

}  // namespace shunt::clickhouse
