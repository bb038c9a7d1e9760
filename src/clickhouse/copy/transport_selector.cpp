#include "clickhouse/copy/transport_selector.h"

#include <algorithm>
#include <format>
#include <mutex>

namespace shunt::clickhouse {
namespace {

std::optional<std::string> find_unsupported_disk(const Table& table) {
  std::optional<std::string> description;
  std::mutex mutex;
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    if (!node.get_dialect().supports_part_commands()) return;
    std::string disk_name = node.query_string(
        std::format("SELECT name FROM system.disks WHERE (lower(type) != 'local'{}) AND name IN"
                    " (SELECT arrayJoin(disks) FROM system.storage_policies WHERE policy_name IN"
                    " (SELECT storage_policy FROM system.tables WHERE {}))",
                    node.get_dialect().reports_disk_encryption() ? " OR is_encrypted" : "",
                    table.local_name.build_filter_sql("name")));
    std::lock_guard lock(mutex);
    if (!disk_name.empty())
      description =
          std::format("disk {} of {} is not an unencrypted local disk", disk_name, node.get_name());
  });
  return description;
}

bool has_identical_parts(const Parts& parts) {
  std::set<std::tuple<std::string, uint64_t, uint64_t, std::string>> part_identities;
  return !std::ranges::all_of(parts, [&](const Part& part) {
    return part_identities
        .emplace(part.get_partition_id(), part.row_count, part.size_bytes, part.hash)
        .second;
  });
}

}  // namespace

std::string_view get_method_name(TransferMethod transfer_method) {
  switch (transfer_method) {
    case TransferMethod::kLink:
      return "hard links";
    case TransferMethod::kShell:
      return "files by shell";
    case TransferMethod::kFetch:
      return "files by FETCH";
    default:
      return "rows by SQL";
  }
}

TransportSelector::TransportSelector(const Table& table, const MoveOptions& options)
    : table_(table) {
  const Settings& settings = table.reference_table.ddl.settings;
  auto block_number_setting = settings.find("enable_block_number_column");
  if (block_number_setting != settings.end() && block_number_setting->second != "0" &&
      block_number_setting->second != "false") {
    // Lightweight updates identify rows by block number, and block numbers repeat across shards.
    shell_restriction_ =
        "enable_block_number_column stores shard-specific block numbers in the parts";
    return;
  }
  shell_restriction_ = find_unsupported_disk(table);
  if (options.should_copy_rows) return;
  if (table.is_replicated()) cross_shard_method_ = TransferMethod::kFetch;
  if (!options.remote_shell.empty() && !shell_restriction_)
    cross_shard_method_ = TransferMethod::kShell;
}

TransferMethod TransportSelector::select_method(const PartMove& part_move) const {
  if (part_move.routing != PartMove::Routing::kSingleTarget) return TransferMethod::kRows;
  const Shard& target_shard = table_.cluster->get_shard(part_move.targets.front().shard);
  const Dialect& dialect = target_shard.get_primary_replica().get_dialect();
  // A replicated table would deduplicate two identical parts if they were attached as hard links.
  bool can_hard_link =
      target_shard.number == part_move.source_shard &&
      (dialect.supports_copy_instead_of_hard_link() || !dialect.supports_part_commands()) &&
      !(table_.is_replicated() && has_identical_parts(part_move.parts));
  TransferMethod transfer_method = target_shard.number != part_move.source_shard
                                       ? cross_shard_method_
                                   : can_hard_link ? TransferMethod::kLink
                                                   : TransferMethod::kRows;
  if (transfer_method == TransferMethod::kRows && target_shard.weight == 0) {
    throw PreconditionError(
        "shard {} has weight 0, so a Distributed INSERT cannot reach it; use --shell, or set a "
        "positive weight",
        target_shard.number.value);
  }
  return transfer_method;
}

}  // namespace shunt::clickhouse
