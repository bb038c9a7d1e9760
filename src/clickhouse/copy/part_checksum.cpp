#include "clickhouse/copy/part_checksum.h"

#include <format>

namespace shunt::clickhouse {
namespace {

// Splits `type` into its name and arguments: "Nullable(String)" yields {"Nullable", "String"}.
std::pair<std::string, std::string> split_type_name(const std::string& type) {
  auto tokens = tokenize_sql(type);
  return {tokens.front().get_value(), tokens.size() > 1 ? tokens[1].get_value() : ""};
}

bool is_directly_hashable(std::string type, bool is_recent_version) {
  while (type.starts_with("Array(") || type.starts_with("LowCardinality("))
    type = split_type_name(type).second;
  const std::set<std::string> basic_types = {
      "UInt8", "UInt16",  "UInt32",  "UInt64", "Int8",        "Int16", "Int32",
      "Int64", "Float32", "Float64", "String", "FixedString", "Date",  "DateTime"};
  const std::set<std::string> recent_version_types = {
      "Bool", "Enum8", "Enum16", "Decimal", "DateTime64", "Date32", "UUID", "IPv4", "IPv6"};
  std::string type_name = split_type_name(type).first;
  return basic_types.contains(type_name) ||
         (is_recent_version && recent_version_types.contains(type_name));
}

// Returns hash function arguments that represent the value of `column` and are never NULL.
std::string build_hash_arguments(const Column& column, bool is_recent_version) {
  std::string column_sql = quote_identifier(column.name);
  std::string type = column.type;
  if (type.starts_with("SimpleAggregateFunction("))
    type = split_list(split_type_name(type).second).back();
  if (is_directly_hashable(type, is_recent_version)) return column_sql;
  auto [outer_type, inner_type] =
      split_type_name(type.starts_with("LowCardinality(") ? split_type_name(type).second : type);
  if (outer_type == "Nullable" && is_directly_hashable(inner_type, is_recent_version)) {
    return std::format("ifNull(cityHash64({}), 1)", column_sql);
  }
  std::string string_sql = std::format("ifNull(toString({}), '')", column_sql);
  if (type.contains("AggregateFunction(")) {
    // An aggregate state with a hash table is serialized in varying order, so its bytes are sorted.
    return is_recent_version ? std::format("arraySort(splitByString('', {}))", string_sql)
                             : std::format("arraySort(extractAll(hex({}), '..'))", string_sql);
  }
  if (outer_type == "Dynamic")
    return std::format("toString(dynamicType({})), {}", column_sql, string_sql);
  if (outer_type == "Variant")
    return std::format("toString(variantType({})), {}", column_sql, string_sql);
  return std::format("isNull({}), {}", column_sql, string_sql);
}

Checksum query_checksum(const Node& node, const std::string& sql,
                        const QueryOptions& query_options = {}) {
  Checksum checksum;
  node.query_rows(
      sql, [&](Row row) { checksum += {row.read_uint64(), row.read_uint64()}; }, query_options);
  return checksum;
}

}  // namespace

std::string format_hash_arguments(const Table& table) {
  bool is_recent_version = table.is_supported_on_all_nodes(&Dialect::supports_part_commands);
  return join_strings(table.reference_table.columns, ", ", [&](const Column& column) {
    return build_hash_arguments(column, is_recent_version);
  });
}

Checksum compute_row_checksum(const Table& table, const Node& node, const TableName& table_name,
                              const Parts& parts, const std::stop_token& stop_token) {
  if (parts.empty()) return {};
  const std::string hash_arguments = format_hash_arguments(table);
  return query_checksum(
      node,
      std::format("SELECT count(), sum(cityHash64({})) FROM {} WHERE _part IN {}", hash_arguments,
                  table_name.to_sql(), quote_literal_list(parts, &Part::name)),
      table.make_long_query_options("digest", QueryKind::kRead, stop_token));
}

Checksum compute_file_checksum(const Node& node, const TableName& table_name, const Parts& parts) {
  if (parts.empty()) return {};
  return query_checksum(
      node, std::format(
                "SELECT sum(rows) AS n, sum(cityHash64(partition_id, rows, {0})) AS s"
                " FROM system.parts WHERE {1} AND name IN {2} UNION ALL"
                " SELECT 0 AS n, sum(cityHash64(rows, column, type)) AS s"
                " FROM system.parts_columns WHERE {1} AND name IN {2}",
                node.get_dialect().supports_part_commands() ? "hash_of_all_files" : "bytes_on_disk",
                table_name.build_filter_sql(), quote_literal_list(parts, &Part::name)));
}

std::expected<void, std::string> check_table_files(const Table& table, const Node& node,
                                                   const TableName& table_name,
                                                   const std::stop_token& stop_token) {
  std::expected<void, std::string> check_result;
  node.query_rows(
      "CHECK TABLE " + table_name.to_sql(),
      [&](Row row) {
        std::string part_name = row.read_string();
        if (row.read_uint64() != 1)
          check_result = std::unexpected(
              std::format("part {}: {}", part_name, row.read_string().substr(0, 300)));
      },
      table.make_long_query_options("check", QueryKind::kWrite, stop_token));
  return check_result;
}

}  // namespace shunt::clickhouse
