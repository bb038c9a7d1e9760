#include "clickhouse/client/storage.h"

#include <format>

namespace shunt::clickhouse {
namespace {

constexpr std::string_view kPatchPartCondition = "partition_id LIKE 'patch-%'";

Parts query_parts(const Server& server, const TableName& table, const std::string& condition) {
  Parts parts;
  server.query_rows(
      std::format("SELECT name, rows, bytes_on_disk, {} FROM system.parts WHERE {} AND active"
                  " AND rows > 0 AND {} ORDER BY partition_id, min_block_number",
                  server.get_dialect().supports_part_commands()
                      ? "hash_of_all_files, if(empty(uuid), '', toString(uuid))"
                      : "'' AS hash, '' AS uuid",
                  table.build_filter_sql(), condition),
      [&](Row row) {
        parts.push_back({row.read_string(), row.read_uint64(), row.read_uint64(), row.read_string(),
                         row.read_string()});
      });
  return parts;
}

}  // namespace

Parts list_parts(const Server& server, const TableName& table) {
  return query_parts(server, table, std::format("NOT {}", kPatchPartCondition));
}

Parts list_parts(const Server& server, const TableName& table,
                 const std::set<std::string>& partition_ids) {
  if (partition_ids.empty()) return {};
  return query_parts(server, table, "partition_id IN " + quote_literal_list(partition_ids));
}

bool has_dropped_parts(const Server& server, const TableName& table,
                       const std::set<std::string>& partition_ids) {
  Parts active_parts;
  Parts inactive_parts;
  // system.parts includes the parts that are being deleted only if the query selects _state.
  server.query_rows(
      std::format("SELECT name, active, _state FROM system.parts WHERE {} AND partition_id"
                  " IN {} ORDER BY partition_id",
                  table.build_filter_sql(), quote_literal_list(partition_ids)),
      [&](Row row) {
        Part part{row.read_string()};
        (row.read_uint64() != 0 ? active_parts : inactive_parts).push_back(std::move(part));
      });
  return std::ranges::any_of(inactive_parts, [&](const Part& inactive_part) {
    return std::ranges::none_of(
        std::ranges::equal_range(active_parts, inactive_part.get_partition_id(), {},
                                 &Part::get_partition_id),
        [&](const Part& part) { return part.covers_part(inactive_part); });
  });
}

Parts find_parts_with_pending_patches(const Server& server, const TableName& table,
                                      const Parts& parts) {
  if (!server.get_dialect().supports_patch_parts()) return {};
  // Maps a partition id to its highest patch version. The partition id of a patch part has the form
  // patch-<hash>-<partition id>.
  std::map<std::string, int64_t> max_patch_versions;
  for (const Part& patch : query_parts(server, table, std::string(kPatchPartCondition))) {
    std::string partition_id = patch.get_partition_id();
    int64_t& max_version = max_patch_versions[partition_id.substr(
        partition_id.find('-', partition_id.find('-') + 1) + 1)];
    max_version = std::max({max_version, patch.get_data_version(), patch.get_max_block()});
  }
  Parts patched_parts;
  for (const Part& part : parts) {
    auto patch = max_patch_versions.find(part.get_partition_id());
    if (patch != max_patch_versions.end() && part.get_data_version() < patch->second)
      patched_parts.push_back(part);
  }
  return patched_parts;
}

MutationStatus read_mutation_status(const Server& server, const TableName& table) {
  MutationStatus mutation_status;
  server.query_rows(
      "SELECT countIf(NOT is_done), concat(toString(count()), ' ', toString(max(create_time)))"
      " FROM system.mutations WHERE " +
          table.build_filter_sql(),
      [&](Row row) { mutation_status = {row.read_uint64(), row.read_string()}; });
  return mutation_status;
}

std::optional<DiskSpace> read_disk_space(const Server& server, const TableName& table) {
  if (!server.get_dialect().supports_part_commands()) return std::nullopt;
  DiskSpace disk_space;
  // Object storage reports the maximum UInt64 as its size, so each value is capped to prevent the
  // sums from overflowing.
  server.query_rows(
      std::format("WITH (SELECT any(storage_policy) FROM system.tables WHERE {}) AS policy"
                  " SELECT sum(least(free_space, 1000000000000000)),"
                  " sum(least(total_space, 1000000000000000)) FROM system.disks"
                  " WHERE ifNull(policy, '') = '' OR name IN (SELECT arrayJoin(disks)"
                  " FROM system.storage_policies WHERE policy_name = policy)",
                  table.build_filter_sql("name")),
      [&](Row row) { disk_space = {row.read_uint64(), row.read_uint64()}; });
  return disk_space;
}

std::string build_attach_partitions_sql(const TableName& target_table,
                                        const std::set<std::string>& partition_ids,
                                        const TableName& source_table) {
  return build_alter_sql(target_table, partition_ids, [&](const std::string& partition_id) {
    return std::format("ATTACH PARTITION ID {} FROM {}", quote_literal(partition_id),
                       source_table.to_sql());
  });
}

std::string build_replace_partitions_sql(const TableName& target_table,
                                         const std::set<std::string>& partition_ids,
                                         const TableName& source_table) {
  return build_alter_sql(target_table, partition_ids, [&](const std::string& partition_id) {
    return std::format("REPLACE PARTITION ID {} FROM {}", quote_literal(partition_id),
                       source_table.to_sql());
  });
}

std::string build_attach_parts_sql(const TableName& table, const Parts& parts) {
  return build_alter_sql(
      table, parts, [](const Part& part) { return "ATTACH PART " + quote_literal(part.name); });
}

std::string build_sync_replica_sql(const Server& server, const TableName& table) {
  return std::format("SYSTEM SYNC REPLICA {}{}", table.to_sql(),
                     server.get_dialect().get_sync_suffix());
}

std::string build_drop_table_sql(const Server& server, const TableName& table) {
  return std::format("DROP TABLE IF EXISTS {}{}", table.to_sql(),
                     server.get_dialect().get_drop_suffix());
}

}  // namespace shunt::clickhouse
