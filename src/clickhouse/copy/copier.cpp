#include "clickhouse/copy/copier.h"

#include <algorithm>
#include <format>
#include <mutex>
#include <thread>

#include "base/parallel.h"
#include "base/units.h"
#include "base/wait.h"
#include "clickhouse/client/storage.h"

namespace shunt::clickhouse {
namespace {

constexpr int kMaxSnapshotAttempts = 3;
constexpr uint64_t kMaxMoveGrowthFactor = 2;

// Sends SYSTEM START MERGES for `staging_table` until the returned thread is destroyed. Otherwise
// the server's background pool sleeps for up to several seconds after every few mutated parts.
std::jthread start_mutation_waker(const Shard& shard, const TableName& staging_table,
                                  size_t part_count, const QueryOptions& query_options) {
  return std::jthread([=, &shard](const std::stop_token& stop_token) {
    for (size_t iteration = 0;
         sleep_for(milliseconds(iteration < part_count ? 10 : 500), stop_token); ++iteration) {
      try {
        for (const Node* node : shard.replicas)
          node->execute_sql("SYSTEM START MERGES " + staging_table.to_sql(), query_options);
      } catch (const Error&) {
        return;  // The ALTER statement that waits for the mutation reports the error.
      }
    }
  });
}

// Replaces `part_move.parts` with the active parts that contain them, if the routing allows that.
void resolve_merged_parts(const Table& table, PartMove& part_move) {
  const Parts active_parts =
      list_parts(table.cluster->get_shard(part_move.source_shard).get_primary_replica(),
                 table.local_name, get_partition_ids(part_move.parts));
  Parts resolved_parts;
  for (const Part& part : part_move.parts) {
    const Part* covering_part = find_covering_part(active_parts, part);
    if (covering_part == nullptr) return;
    if (resolved_parts.empty() || resolved_parts.back() != *covering_part) {
      resolved_parts.push_back(*covering_part);
    }
  }
  // With a sharding key, only routing by that key is valid for rows that were not planned.
  const bool has_sharding_key = table.placement == Table::Placement::kKey;
  const bool can_route_any_row =
      part_move.routing == PartMove::Routing::kByKey ||
      (!has_sharding_key && part_move.routing == PartMove::Routing::kSingleTarget &&
       part_move.targets.front().shard == part_move.source_shard);
  // Without a sharding key any row may move, but the size must remain close to the planned size.
  const bool is_within_planned_size =
      !has_sharding_key &&
      get_total_bytes(resolved_parts) <= kMaxMoveGrowthFactor * get_total_bytes(part_move.parts);
  if (can_route_any_row || is_within_planned_size) part_move.parts = std::move(resolved_parts);
}

}  // namespace

// drop_transfer_tables() does not match the snapshot's name, because rebase_units() reads the
// snapshot during the commit.
Snapshot Copier::create_snapshot(PartMove& part_move, size_t move_index,
                                 const StagingTables& staging_tables,
                                 bool should_follow_merges) const {
  const Node& source_node = table_.cluster->get_shard(part_move.source_shard).get_primary_replica();
  for (int attempt = 1;; ++attempt) {
    const TableName snapshot_table =
        staging_tables.get_table_name(std::format("snapshot_{}_{}", move_index, attempt));
    staging_tables.create_table(source_node, snapshot_table);
    if (should_follow_merges) resolve_merged_parts(table_, part_move);
    try {
      return create_part_snapshot(source_node, table_.local_name, snapshot_table,
                                  get_partition_ids(part_move.parts), part_move.parts,
                                  table_.make_query_options("snapshot"));
    } catch (const job::ObsoleteUnitError&) {
      if (!should_follow_merges || attempt == kMaxSnapshotAttempts) throw;
    }
  }
}

StagedUnit Copier::copy_unit(PartMoves& part_moves, const std::string& token,
                             job::JobContext& context, bool should_follow_merges) const {
  StagingTables staging_tables(table_, token);
  StagedUnit staged_unit{.token = token};

  std::vector<Snapshot> snapshots;
  {
    std::shared_lock rename_lock(rename_mutex_);
    staged_unit.mutation_epoch =
        read_mutation_epoch(table_, table_.local_name, build_shard_changes(part_moves));
    if (staged_unit.mutation_epoch.empty())
      throw job::ObsoleteUnitError("{} has an unfinished mutation", table_.local_name.to_string());
    for (size_t i = 0; i < part_moves.size(); ++i) {
      snapshots.push_back(create_snapshot(part_moves[i], i, staging_tables, should_follow_merges));
    }
  }
  staged_unit.shard_changes = build_shard_changes(part_moves);
  const bool has_row_checksum = requires_row_checksum(part_moves);
  create_target_tables(part_moves, staging_tables);

  // For an order-sensitive engine, incoming rows are inserted before a shard's retained rows, so
  // that the retained rows remain newer.
  for (RowFilter row_filter : table_.is_order_sensitive()
                                  ? std::vector{RowFilter::kOutgoing, RowFilter::kRetained}
                                  : std::vector{RowFilter::kAll}) {
    for (size_t i = 0; i < part_moves.size(); ++i) {
      transfer_parts({table_, options_, part_moves[i], snapshots[i], staging_tables, context},
                     row_filter);
    }
  }
  for (size_t i = 0; i < part_moves.size(); ++i) {
    const Node& source_node =
        table_.cluster->get_shard(part_moves[i].source_shard).get_primary_replica();
    const Snapshot& snapshot = snapshots[i];
    staged_unit.expected_checksum +=
        has_row_checksum
            ? compute_row_checksum(table_, source_node, snapshot.table_name,
                                   snapshot.selected_parts, context.get_stop_token())
            : compute_file_checksum(source_node, snapshot.table_name, snapshot.selected_parts);
    if (!should_follow_merges) continue;  // A unit without `source_parts` is never rebased.
    for (size_t j = 0; j < part_moves[i].parts.size(); ++j) {
      staged_unit.source_parts.push_back({part_moves[i].source_shard, part_moves[i].parts[j],
                                          snapshot.table_name.table,
                                          snapshot.selected_parts.at(j)});
    }
  }
  staging_tables.drop_transfer_tables();
  return staged_unit;
}

void Copier::verify_unit(const PartMoves& part_moves, StagedUnit& staged_unit,
                         job::JobContext& context) const {
  const TableName staging_table = StagingTables(table_, staged_unit.token).get_target_table();
  const auto target_shards = get_target_shards(part_moves);
  try {
    Checksum actual_checksum;
    std::mutex mutex;
    for_each_in_parallel(target_shards, [&](ShardNumber target_shard) {
      Checksum shard_checksum = checksum_staged_parts(
          part_moves, table_.cluster->get_shard(target_shard), staging_table, context);
      std::lock_guard lock(mutex);
      actual_checksum += shard_checksum;
    });
    if (actual_checksum != staged_unit.expected_checksum) {
      throw RetryableError(
          "checksum mismatch between the copy in {} ({}) and its source ({}); the source is "
          "unchanged",
          staging_table.to_string(), format_plural(actual_checksum.row_count, "row"),
          format_plural(staged_unit.expected_checksum.row_count, "row"));
    }
    run_in_parallel(staged_unit.shard_changes.size(), [&](size_t i) {
      ShardChange& shard_change = staged_unit.shard_changes[i];
      if (target_shards.contains(resolve_shard(table_, shard_change).number))
        finalize_staged_parts(part_moves, shard_change, staging_table, context);
    });
  } catch (const RetryableError& error) {
    throw job::RestartUnitError("{}", error.what());
  }
}

// Copied files need no row checksum if the server verifies them, with CHECK TABLE or during FETCH.
bool Copier::requires_row_checksum(const PartMoves& part_moves) const {
  return std::ranges::any_of(part_moves, [&](const PartMove& part_move) {
    TransferMethod transfer_method = transport_selector_.select_method(part_move);
    return transfer_method == TransferMethod::kRows ||
           (transfer_method == TransferMethod::kShell &&
            !table_.is_supported_on_all_nodes(&Dialect::supports_part_commands));
  });
}

std::set<ShardNumber> Copier::get_target_shards(const PartMoves& part_moves) const {
  std::set<ShardNumber> target_shards;
  for (const PartMove& part_move : part_moves) {
    for (auto [shard, target_bytes] :
         estimate_target_bytes(part_move, table_.cluster->get_weights()))
      target_shards.insert(shard);
  }
  return target_shards;
}

std::vector<ShardChange> Copier::build_shard_changes(const PartMoves& part_moves) const {
  std::map<ShardNumber, Parts> old_parts_by_shard;
  for (ShardNumber target_shard : get_target_shards(part_moves)) old_parts_by_shard[target_shard];
  for (const PartMove& part_move : part_moves)
    std::ranges::copy(part_move.parts,
                      std::back_inserter(old_parts_by_shard[part_move.source_shard]));
  std::vector<ShardChange> shard_changes;
  for (auto& [shard, parts] : old_parts_by_shard) {
    ShardChange& shard_change =
        shard_changes.emplace_back(ShardChange{.old_parts = std::move(parts)});
    for (const Node* node : table_.cluster->get_shard(shard).replicas)
      shard_change.node_addresses.push_back(node->address);
  }
  return shard_changes;
}

void Copier::create_target_tables(const PartMoves& part_moves,
                                  const StagingTables& staging_tables) const {
  const auto target_shards = get_target_shards(part_moves);
  bool should_create_on_all_shards =
      !table_.is_supported_on_all_nodes(&Dialect::skips_empty_shards) &&
      requires_row_checksum(part_moves);
  for_each_in_parallel(table_.cluster->get_shards(), [&](const Shard& shard) {
    bool is_target = target_shards.contains(shard.number);
    if (is_target && table_.is_replicated()) {
      staging_tables.create_replicated_table(shard.replicas, staging_tables.get_target_table());
    } else if (is_target || should_create_on_all_shards) {
      for (const Node* node : shard.replicas)
        staging_tables.create_table(*node, staging_tables.get_target_table());
    }
  });
}

void Copier::transfer_parts(const Transfer& transfer, RowFilter row_filter) const {
  TransferMethod transfer_method = transport_selector_.select_method(transfer.part_move);
  if (transfer.part_move.routing != PartMove::Routing::kSingleTarget)
    return send_rows(transfer, row_filter);
  bool is_same_shard = transfer.part_move.targets.front().shard == transfer.part_move.source_shard;
  if (row_filter != RowFilter::kAll && (row_filter == RowFilter::kRetained) != is_same_shard)
    return;
  switch (transfer_method) {
    case TransferMethod::kShell:
      return send_files(transfer);
    case TransferMethod::kFetch:
      return fetch_files(transfer);
    case TransferMethod::kRows:
      return send_rows(transfer, RowFilter::kAll);
    case TransferMethod::kLink:
      detach_other_parts(transfer.get_source_node(), transfer.snapshot,
                         table_.make_query_options("snapshot"));
      transfer.get_source_node().execute_sql(
          build_attach_partitions_sql(transfer.staging_tables.get_target_table(),
                                      get_partition_ids(transfer.snapshot.selected_parts),
                                      transfer.snapshot.table_name),
          table_.make_query_options("receive"));
  }
}

// Waits until all replicas of `shard` have the parts of `staging_table`, and returns the parts. A
// replica verifies each part's checksums when it fetches the part.
Parts Copier::await_replicated_parts(const Shard& shard, const TableName& staging_table,
                                     job::JobContext& context) const {
  if (table_.is_replicated()) {
    run_on_nodes(shard.replicas, [&](const Node& node) {
      QueryOptions query_options =
          table_.make_long_query_options("replicate", QueryKind::kWrite, context.get_stop_token());
      query_options.url_parameters =
          std::format("receive_timeout={}", options_.wait_timeout.count() / 1000 + 1);
      node.execute_sql(build_sync_replica_sql(node, staging_table), query_options);
    });
  }
  Parts parts = list_parts(shard.get_primary_replica(), staging_table);
  for (const Node* node : shard.replicas) {
    if (node == &shard.get_primary_replica()) continue;
    Parts replica_parts = list_parts(*node, staging_table);
    if (replica_parts.size() != parts.size() || !contains_all_parts(replica_parts, parts)) {
      throw RetryableError("the parts of {} on replica {} differ from those on {}",
                           staging_table.to_string(), node->get_name(),
                           shard.get_primary_replica().get_name());
    }
  }
  return parts;
}

Checksum Copier::checksum_staged_parts(const PartMoves& part_moves, const Shard& shard,
                                       const TableName& staging_table,
                                       job::JobContext& context) const {
  const Node& node = shard.get_primary_replica();
  bool has_piped_files = std::ranges::any_of(part_moves, [&](const PartMove& part_move) {
    return transport_selector_.select_method(part_move) == TransferMethod::kShell &&
           part_move.targets.front().shard == shard.number;
  });
  if (has_piped_files && node.get_dialect().supports_part_commands()) {
    if (const auto check_result =
            check_table_files(table_, node, staging_table, context.get_stop_token());
        !check_result) {
      throw RetryableError("CHECK TABLE failed for the copy on {} ({}); the source is unchanged",
                           node.get_name(), check_result.error());
    }
  }
  Parts parts = await_replicated_parts(shard, staging_table, context);
  return requires_row_checksum(part_moves)
             ? compute_row_checksum(table_, node, staging_table, parts, context.get_stop_token())
             : compute_file_checksum(node, staging_table, parts);
}

// Assigns UUIDs to the verified parts, syncs them to disk and sets `shard_change.new_parts`.
void Copier::finalize_staged_parts(const PartMoves& part_moves, ShardChange& shard_change,
                                   const TableName& staging_table, job::JobContext& context) const {
  const Shard& shard = resolve_shard(table_, shard_change);
  const Node& node = shard.get_primary_replica();
  auto execute_step = [&](const std::string& step_name, const std::string& sql) {
    QueryOptions query_options =
        table_.make_long_query_options(step_name, QueryKind::kWrite, context.get_stop_token());
    // The statement may have to wait for a free merge slot.
    query_options.timeout = options_.wait_timeout + std::chrono::minutes(5);
    node.execute_sql(sql, query_options);
  };
  const Parts verified_parts = list_parts(node, staging_table);
  if (verified_parts.empty()) return;

  // The read guard identifies new parts by UUID. Inserted parts already have one. Parts copied as
  // files get one from a mutation that changes no data and hard-links their files.
  bool has_part_uuids = table_.is_supported_on_all_nodes(&Dialect::supports_part_commands);
  if (has_part_uuids && std::ranges::any_of(part_moves, [&](const PartMove& part_move) {
        return transport_selector_.select_method(part_move) != TransferMethod::kRows;
      })) {
    if (std::ranges::any_of(part_moves, [&](const PartMove& part_move) {
          return part_move.source_shard == shard.number &&
                 transport_selector_.select_method(part_move) == TransferMethod::kLink;
        })) {
      // The mutation overwrites uuid.txt, which a hard-linked part shares with the user's table.
      execute_step(
          "stamp",
          std::format("ALTER TABLE {} MODIFY SETTING always_use_copy_instead_of_hardlinks = 1",
                      staging_table.to_sql()));
    }
    execute_step("stamp", std::format("ALTER TABLE {} ADD COLUMN _shunt_stamp UInt8",
                                      staging_table.to_sql()));
    auto waker_thread = start_mutation_waker(shard, staging_table, verified_parts.size(),
                                             table_.make_query_options("wake"));
    execute_step("stamp",
                 std::format("ALTER TABLE {} DROP COLUMN _shunt_stamp", staging_table.to_sql()));
  }
  // Attaching more parts than this to one partition would make the user's table delay inserts.
  constexpr int kMaxPartsPerPartition = 100;
  std::map<std::string, int> part_counts;
  for (const Part& part : verified_parts) {
    if (++part_counts[part.get_partition_id()] != kMaxPartsPerPartition + 1) continue;
    execute_step("merge",
                 std::format("OPTIMIZE TABLE {} PARTITION ID {} FINAL", staging_table.to_sql(),
                             quote_literal(part.get_partition_id())));
  }

  shard_change.new_parts = await_replicated_parts(shard, staging_table, context);
  std::set<std::string> used_uuids = {""};
  for (const PartMove& part_move : part_moves) {
    for (const Part& part : part_move.parts) used_uuids.insert(part.uuid);
  }
  for (const Part& part : shard_change.new_parts) {
    if (has_part_uuids && !used_uuids.insert(part.uuid).second) {
      throw NonRetryableError(
          "{} did not assign a unique UUID to staged part {}; the source is unchanged",
          node.get_name(), part.name);
    }
  }
  run_on_nodes(shard.replicas, [&](const Node& replica) {
    if (!replica.get_dialect().supports_sync_file_cache()) return;
    replica.execute_sql(
        "SYSTEM SYNC FILE CACHE",
        table_.make_long_query_options("flush", QueryKind::kWrite, context.get_stop_token()));
  });
}

}  // namespace shunt::clickhouse
