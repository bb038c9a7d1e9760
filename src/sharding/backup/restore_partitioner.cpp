#include "sharding/backup/restore_partitioner.h"

#include <format>
#include <unordered_map>

#include "base/strings.h"
#include "sharding/metadata/catalog.h"

namespace shunt::sharding::backup {
namespace {

constexpr size_t kMaxKeyListBytes = 256 << 10;

using StringKeyOwners = std::unordered_map<std::string_view, ShardId>;

// Returns the SQL that converts the hex string `h` to a value of `column`. An ENUM is dumped as its
// ordinal, so it is mapped back to its label.
std::string build_key_decode_sql(const mysql::Column& column) {
  const std::string value_sql = column.type == "enum"
                                    ? std::format("IFNULL(ELT(CAST(UNHEX(h) AS UNSIGNED), {}, '')",
                                                  column.full_type.substr(5))
                                    : "UNHEX(h)";
  return KeyColumn{column}.build_conversion_sql(value_sql);
}

// Sets the shard of each key in `owners` that equals, under the column's collation, a string key of
// `placement`.
void resolve_key_owners(StringKeyOwners& owners, const mysql::Column& column,
                        const Placement& placement, mysql::ConnectionPool& collation_pool) {
  if (placement.string_keys.empty()) return;
  std::vector<ShardId> shards;
  const std::string key_literals =
      join_strings(placement.string_keys, ", ", [&](const auto& entry) {
        shards.push_back(entry.second);
        return mysql::quote_literal(entry.first);
      });
  for (auto it = owners.begin(); it != owners.end();) {
    std::vector<ShardId*> batch_owners;
    std::string hex_keys;
    for (; it != owners.end() && hex_keys.size() < kMaxKeyListBytes; ++it) {
      hex_keys += (batch_owners.empty() ? "\"" : ",\"") + to_hex(it->first) + '"';
      batch_owners.push_back(&it->second);
    }
    const mysql::QueryResult result = collation_pool.execute(std::format(
        "SELECT n, FIELD({0}, {1}) FROM JSON_TABLE('[{2}]', '$[*]' COLUMNS (n FOR ORDINALITY, h"
        " MEDIUMBLOB PATH '$')) j WHERE {0} IN ({1})",
        build_key_decode_sql(column), key_literals, hex_keys));
    for (size_t i = 0; i < result.rows.size(); ++i) {
      *batch_owners.at(result.get_uint64(i, 0) - 1) = shards.at(result.get_uint64(i, 1) - 1);
    }
  }
}

}  // namespace

std::map<ShardId, std::vector<size_t>> partition_rows(const DumpBlock& block, const RowBuffer& rows,
                                                      const DumpedTable& table,
                                                      const TableRouting& routing,
                                                      const ShardMap& map,
                                                      mysql::ConnectionPool& collation_pool) {
  std::vector<size_t> row_offsets;
  std::vector<std::optional<std::string_view>> keys;
  std::vector<std::optional<std::string_view>> fields(table.columns.size());
  for (size_t offset = 0; offset < rows.get_bytes().size();) {
    row_offsets.push_back(offset);
    offset = rows.read_row(offset, fields);
    keys.push_back(fields[routing.key_column_index]);
  }
  std::map<ShardId, std::vector<size_t>> offsets_by_shard;
  if (routing.method == TableRouting::Method::kOriginalShard)
    return {{routing.target_by_source.at(block.shard), row_offsets}};
  if (routing.method == TableRouting::Method::kBroadcast) {
    for (ShardId shard : routing.target_shards) offsets_by_shard[shard] = row_offsets;
    return offsets_by_shard;
  }

  const mysql::Column& column = table.columns[routing.key_column_index];
  const Placement& placement = map.rules.at(table.name).placement;
  const bool is_numeric = column.is_exact_numeric();
  StringKeyOwners owners;
  if (!is_numeric) {
    for (const auto& key : keys) owners.emplace(key.value_or(""), placement.default_shard);
    resolve_key_owners(owners, column, placement, collation_pool);
  }
  auto get_owner = [&](std::string_view key) {
    if (!is_numeric) return owners.at(key);
    if (const auto numeric_key = Decimal::parse(key)) return placement.get_owner(*numeric_key);
    throw NonRetryableError(
        "the sharding key {}.{} has the value {}, which is not a supported number", table.name,
        column.name, key);
  };
  for (size_t i = 0; i < keys.size(); ++i) {
    offsets_by_shard[keys[i] ? get_owner(*keys[i]) : placement.default_shard].push_back(
        row_offsets[i]);
  }
  return offsets_by_shard;
}

}  // namespace shunt::sharding::backup
