#include <format>

#include "base/units.h"
#include "clickhouse/copy/transport.h"

namespace shunt::clickhouse {
namespace {

// Returns a sharding key expression that routes each row of the PartMove to its target shard.
std::string build_routing_key_sql(const Transfer& transfer) {
  const Table& table = transfer.table;
  const PartMove& part_move = transfer.part_move;
  if (part_move.routing == PartMove::Routing::kByKey) return table.distributed_table.sharding_key;
  auto get_first_slot = [&](const MoveTarget& target) {
    return table.cluster->get_shard(target.shard).first_slot;
  };
  if (part_move.routing == PartMove::Routing::kSingleTarget)
    return std::format("toUInt64({})", get_first_slot(part_move.targets[0]));

  // Rows with the same collapse key must go to one shard. Other rows are assigned by Fibonacci
  // hashing (2531 / 4096 is about 0.618), which splits blocks of any size evenly.
  std::string slice_expression =
      table.collapses_rows() ? std::format("cityHash64({}, {}) % {}",
                                           quote_literal(transfer.staging_tables.get_token()),
                                           table.build_collapse_key_sql(), kSliceCount)
                             : std::format("rowNumberInBlock() * 2531 % {}", kSliceCount);
  std::string branches_sql;
  int slice_upper_bound = 0;
  for (size_t i = 0; i + 1 < part_move.targets.size(); ++i) {
    branches_sql += std::format("{} < {}, {}, ", slice_expression,
                                slice_upper_bound += part_move.targets[i].slice_count,
                                get_first_slot(part_move.targets[i]));
  }
  return std::format("toUInt64(multiIf({}{}))", branches_sql,
                     get_first_slot(part_move.targets.back()));
}

// Groups `parts` into batches, one per INSERT statement.
std::vector<Parts> split_into_insert_batches(const Parts& parts, bool is_order_sensitive) {
  std::vector<Parts> batches(1);
  std::map<std::string, size_t> part_counts;
  for (const Part& part : parts) {
    // If `is_order_sensitive`, a batch has at most one part per partition. Otherwise each part of 4
    // MiB or more gets its own batch, because blocks that mix two parts must be sorted again.
    size_t batch_index = is_order_sensitive            ? part_counts[part.get_partition_id()]++
                         : part.size_bytes >= 4 * kMiB ? batches.size()
                                                       : 0;
    if (batch_index == batches.size()) batches.emplace_back();
    batches[batch_index].push_back(part);
  }
  std::erase_if(batches, [](const Parts& batch_index) { return batch_index.empty(); });
  return batches;
}

}  // namespace

void send_rows(const Transfer& transfer, RowFilter row_filter) {
  const Table& table = transfer.table;
  const Node& source_node = transfer.get_source_node();
  const std::string routing_key = build_routing_key_sql(transfer);
  const TableName routing_table = transfer.staging_tables.allocate_table_name("funnel");
  const auto& columns = table.reference_table.columns;
  source_node.execute_sql(
      std::format("CREATE TABLE {} ({}) ENGINE = Distributed({}, {}, {}, {})",
                  routing_table.to_sql(),
                  join_strings(columns, ", ",
                               [](const Column& column) {
                                 return quote_identifier(column.name) + " " + column.type;
                               }),
                  quote_literal(table.cluster->get_name()), quote_literal(table.staging_database),
                  quote_literal(transfer.staging_tables.get_target_table().table), routing_key),
      table.make_query_options("create"));

  std::string retained_condition = build_slot_condition(
      transfer.part_move.routing == PartMove::Routing::kByKey ? table.slot_expression : routing_key,
      table.cluster->get_shard(transfer.part_move.source_shard));
  std::string condition = row_filter == RowFilter::kAll        ? ""
                          : row_filter == RowFilter::kRetained ? " AND " + retained_condition
                                                               : " AND NOT " + retained_condition;
  std::string column_list = join_strings(
      columns, ", ", [](const Column& column) { return quote_identifier(column.name); });
  QueryOptions query_options =
      table.make_long_query_options("insert", QueryKind::kCopy, transfer.context.get_stop_token());
  if (!transfer.options.should_compress &&
      source_node.get_dialect().supports_uncompressed_transfer()) {
    query_options.url_parameters = "network_compression_method=none";
  }
  for (const Parts& batch :
       split_into_insert_batches(transfer.snapshot.selected_parts, table.is_order_sensitive())) {
    transfer.context.throttle_work(row_filter == RowFilter::kRetained ? 0 : get_total_bytes(batch));
    source_node.execute_sql(
        std::format("INSERT INTO {0} ({1}) SELECT {1} FROM {2} WHERE _part IN {3}{4}",
                    routing_table.to_sql(), column_list, transfer.snapshot.table_name.to_sql(),
                    quote_literal_list(batch, &Part::name), condition),
        query_options);
  }
}

}  // namespace shunt::clickhouse
