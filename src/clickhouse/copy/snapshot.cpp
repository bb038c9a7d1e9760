#include "clickhouse/copy/snapshot.h"

#include <algorithm>

#include "clickhouse/client/storage.h"
#include "job/engine/job.h"

namespace shunt::clickhouse {

Snapshot create_part_snapshot(const Node& node, const TableName& source_table,
                              const TableName& snapshot_table,
                              const std::set<std::string>& partition_ids,
                              const Parts& selected_parts, const QueryOptions& query_options) {
  auto make_obsolete_error = [&] {
    return job::ObsoleteUnitError("source parts of {} changed on {} before the snapshot completed",
                                  source_table.to_string(), node.get_name());
  };
  const Parts parts_before_link = list_parts(node, source_table, partition_ids);
  if (!contains_all_parts(parts_before_link, selected_parts) ||
      !find_parts_with_pending_patches(node, source_table, parts_before_link).empty())
    throw make_obsolete_error();
  if (!parts_before_link.empty())
    node.execute_sql(build_attach_partitions_sql(
                         snapshot_table, get_partition_ids(parts_before_link), source_table),
                     query_options);
  const Parts parts_after_link = list_parts(node, source_table, partition_ids);
  const Parts linked_parts = list_parts(node, snapshot_table);

  // Hard-linking renames the parts but preserves their order. A selected part is therefore
  // identified by its index in the partition, provided that no part up to that index changed
  // concurrently.
  std::set<std::string_view> selected_names;
  for (const Part& part : selected_parts) selected_names.insert(part.name);
  Snapshot snapshot{snapshot_table};
  for (const std::string& partition_id : partition_ids) {
    auto get_partition_parts = [&](const Parts& parts) {
      return std::ranges::equal_range(parts, partition_id, {}, &Part::get_partition_id);
    };
    auto source_range = get_partition_parts(parts_before_link);
    auto linked_range = get_partition_parts(linked_parts);
    auto unchanged_count =
        std::ranges::mismatch(source_range, get_partition_parts(parts_after_link)).in1 -
        source_range.begin();
    for (std::ptrdiff_t i = 0; i < std::ssize(linked_range); ++i) {
      bool is_selected = i < unchanged_count && selected_names.contains(source_range[i].name) &&
                         linked_range[i].row_count == source_range[i].row_count &&
                         linked_range[i].hash == source_range[i].hash;
      (is_selected ? snapshot.selected_parts : snapshot.other_parts).push_back(linked_range[i]);
    }
  }
  if (snapshot.selected_parts.size() != selected_parts.size()) throw make_obsolete_error();
  return snapshot;
}

std::string build_detach_partitions_sql(const TableName& table,
                                        const std::set<std::string>& partition_ids) {
  return build_alter_sql(table, partition_ids, [](const auto& partition_id) {
    return "DETACH PARTITION ID " + quote_literal(partition_id);
  });
}

void detach_other_parts(const Node& node, Snapshot& snapshot, const QueryOptions& query_options) {
  if (snapshot.other_parts.empty()) return;
  auto detached_partition_ids = get_partition_ids(snapshot.other_parts);
  Parts parts_to_reattach = snapshot.selected_parts;
  std::erase_if(parts_to_reattach, [&](const Part& part) {
    return !detached_partition_ids.contains(part.get_partition_id());
  });
  node.execute_sql(build_detach_partitions_sql(snapshot.table_name, detached_partition_ids),
                   query_options);
  if (!parts_to_reattach.empty())
    node.execute_sql(build_attach_parts_sql(snapshot.table_name, parts_to_reattach), query_options);
  uint64_t expected_row_count = get_total_rows(snapshot.selected_parts);
  snapshot = {snapshot.table_name, list_parts(node, snapshot.table_name)};
  if (get_total_rows(snapshot.selected_parts) != expected_row_count)
    throw RetryableError("snapshot {} on {} has {} rows after reattaching its parts, expected {}",
                         snapshot.table_name.to_string(), node.get_name(),
                         get_total_rows(snapshot.selected_parts), expected_row_count);
}

}  // namespace shunt::clickhouse
