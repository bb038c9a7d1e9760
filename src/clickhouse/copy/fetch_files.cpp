#include <format>

#include "clickhouse/client/storage.h"
#include "clickhouse/copy/transport.h"

namespace shunt::clickhouse {

void fetch_files(const Transfer& transfer) {
  const Table& table = transfer.table;
  const Node& source_node = transfer.get_source_node();
  const TableName staging_table = transfer.staging_tables.get_target_table();
  transfer.context.throttle_work(get_total_bytes(transfer.part_move.parts));

  // FETCH copies entire partitions of a replicated table, so `export_table` is created as a
  // replicated table that contains only the selected parts.
  detach_other_parts(source_node, transfer.snapshot, table.make_query_options("snapshot"));
  const auto partition_ids = get_partition_ids(transfer.snapshot.selected_parts);
  const TableName export_table = transfer.staging_tables.allocate_table_name("outbox");
  transfer.staging_tables.create_replicated_table({&source_node}, export_table);
  const std::string keeper_path =
      transfer.staging_tables.build_replication_arguments(source_node, export_table).front();
  source_node.execute_sql(
      build_replace_partitions_sql(export_table, partition_ids, transfer.snapshot.table_name),
      table.make_query_options("snapshot"));

  transfer.get_target_node().execute_sql(
      build_alter_sql(staging_table, partition_ids,
                      [&](const std::string& partition_id) {
                        return std::format("FETCH PARTITION ID {} FROM {}",
                                           quote_literal(partition_id), keeper_path);
                      }),
      table.make_long_query_options("fetch", QueryKind::kWrite, transfer.context.get_stop_token()));
  transfer.get_target_node().execute_sql(
      build_attach_parts_sql(staging_table, list_parts(source_node, export_table)),
      table.make_query_options("receive"));
}

}  // namespace shunt::clickhouse
