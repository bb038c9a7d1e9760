#include "sharding/backup/dump_inventory.h"

#include <format>

#include "base/parallel.h"
#include "base/strings.h"
#include "mysql/chunking/row_writer.h"
#include "mysql/schema/table_ddl.h"
#include "sharding/metadata/catalog.h"

namespace shunt::sharding::backup {
namespace {

// The tables and schema objects to dump from one shard.
struct ShardInventory {
  std::vector<DumpedTable> tables;
  std::vector<SchemaObject> objects;
  uint64_t estimated_row_count = 0;
  std::set<std::string> warnings;
  std::set<std::string> all_names;  // Includes the tables and objects that the filter excludes.
};

// Servers print table definitions in a character set without 4-byte characters, and substitute '?'
// for them. This warns about any '?', and throws PreconditionError if a stored ENUM or SET value is
// affected.
void check_four_byte_characters(mysql::Connection& connection, const DumpedTable& table,
                                ShardInventory& shard_inventory) {
  for (const std::string& clause : mysql::TableDdl::parse(table.definition).clauses) {
    if (!clause.substr(0, clause.find(" COMMENT '")).contains("?")) continue;
    shard_inventory.warnings.insert(
        std::format("the definition of table {} contains '?', which may replace a 4-byte character "
                    "that the server cannot print",
                    table.name));
  }
  for (const mysql::Column& column : table.columns) {
    if (!is_in_word_list(column.type, "enum set") || !column.full_type.contains("?")) continue;
    const std::string query = std::format(
        "SELECT 1 FROM {0} WHERE LENGTH(CONVERT({1} USING utf16)) > 2 * CHAR_LENGTH({1}) LIMIT 1",
        mysql::quote_identifier(table.name), mysql::quote_identifier(column.name));
    if (connection.execute(query, {mysql::kFullTableTimeout}).rows.empty()) continue;
    throw PreconditionError(
        "column {0}.{1} has values with 4-byte characters, which the server prints as '?' in the "
        "table definition. Convert it to VARCHAR, "
        "or exclude the table with --skip {0}",
        table.name, column.name);
  }
}

void add_table(mysql::Connection& connection, DumpedTable table, ShardInventory& shard_inventory) {
  table.definition = mysql::read_normalized_ddl(connection, {"", table.name});
  const mysql::QueryResult result = connection.execute(std::format(
      "SELECT {} FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME ="
      " {} ORDER BY ORDINAL_POSITION",
      mysql::kColumnSelectList, mysql::quote_literal(table.name)));
  mysql::Table table_schema;
  for (size_t i = 0; i < result.rows.size(); ++i)
    table_schema.columns.push_back(mysql::parse_column(result, i));
  table.columns = mysql::get_writable_columns(table_schema);
  if (table.columns.empty()) {
    throw PreconditionError(
        "table {0} has no non-generated column to dump; exclude it with --skip {0}", table.name);
  }
  check_four_byte_characters(connection, table, shard_inventory);
  shard_inventory.tables.push_back(std::move(table));
}

ShardInventory read_shard_inventory(mysql::Connection& connection, const Catalog& catalog,
                                    const DumpFilter& filter) {
  require_privileges(connection, "SELECT");
  if (!filter.is_tables_only) {
    require_privileges(connection, filter.includes_objects() ? "TRIGGER EXECUTE EVENT" : "TRIGGER",
                       ", or exclude triggers, routines and events with --only-tables");
  }
  ShardInventory shard_inventory;
  std::set<std::string> included_tables;
  const mysql::QueryResult tables = connection.execute(
      "SELECT TABLE_NAME, TABLE_TYPE, ENGINE, TABLE_ROWS FROM information_schema.TABLES WHERE"
      " TABLE_SCHEMA = DATABASE() AND TABLE_TYPE <> 'VIEW' ORDER BY 1");
  for (size_t i = 0; i < tables.rows.size(); ++i) {
    const std::string table_name = tables.get_string(i, 0);
    const MappedTable* mapped_table = catalog.find_table({"", table_name});
    const TableRole role = mapped_table == nullptr         ? TableRole::kLocal
                           : mapped_table->rule == nullptr ? TableRole::kShared
                                                           : TableRole::kSharded;
    shard_inventory.all_names.insert(table_name);
    if (is_internal_name(table_name) || !filter.includes_table(table_name, role)) continue;
    const bool is_base_table = tables.get_string(i, 1) == "BASE TABLE";
    if (!is_base_table || tables.get_string(i, 2) != "InnoDB") {
      throw PreconditionError(
          "{0}: {1} is a {2} table, but only InnoDB base tables can be dumped from a consistent "
          "snapshot. Exclude it with --skip {1}",
          connection.get_endpoint().url.get_address(), table_name,
          is_base_table ? tables.get_string(i, 2) : to_lowercase(tables.get_string(i, 1)));
    }
    included_tables.insert(table_name);
    add_table(connection, {mapped_table != nullptr ? mapped_table->name : table_name, role},
              shard_inventory);
    shard_inventory.estimated_row_count += tables.get_uint64(i, 3);
  }
  for (SchemaObject& object : list_schema_objects(connection)) {
    shard_inventory.all_names.insert(object.name);
    if (filter.is_tables_only || filter.skipped_names.contains(object.name)) continue;
    if (!(object.is_trigger() ? included_tables.contains(object.table) : filter.includes_objects()))
      continue;
    read_object_definition(connection, object);
    if (const MappedTable* mapped_table = catalog.find_table({"", object.table}))
      object.table = mapped_table->name;
    shard_inventory.objects.push_back(std::move(object));
  }
  return shard_inventory;
}

template <typename Item, typename Equal>
size_t find_or_append(std::vector<Item>& items, Item item, Equal are_equal) {
  const size_t index =
      std::ranges::find_if(
          items, [&](const Item& existing_item) { return are_equal(item, existing_item); }) -
      items.begin();
  if (index == items.size()) items.push_back(std::move(item));
  return index;
}

}  // namespace

DumpInventory DumpInventory::collect_from_shards(BackupContext& context, const DumpFilter& filter) {
  const ShardId selected_shard = *filter.shard;
  const std::vector<ShardId> shards = is_single_shard_mode(*filter.mode)
                                          ? std::vector{selected_shard}
                                          : context.get_map().get_shard_ids();
  const Catalog catalog(std::make_shared<ShardMap>(context.get_map()),
                        &*context.get_pool(selected_shard).acquire_connection());
  DumpInventory inventory{{.id = generate_random_token(),
                           .mode = *filter.mode,
                           .map_json = context.get_map().to_json()}};
  DumpManifest& manifest = inventory.manifest;
  std::set<std::string> unmatched_names = filter.skipped_names;
  std::vector<ShardInventory> shard_inventories(shards.size());
  run_in_parallel(shards.size(), [&](size_t i) {
    shard_inventories[i] =
        read_shard_inventory(*context.get_pool(shards[i]).acquire_connection(), catalog, filter);
  });
  for (size_t i = 0; i < shards.size(); ++i) {
    for (DumpedTable& table : shard_inventories[i].tables) {
      const size_t index =
          find_or_append(manifest.tables, std::move(table), [](auto& lhs, auto& rhs) {
            return lhs.name == rhs.name && lhs.definition == rhs.definition;
          });
      manifest.tables[index].shard_checksums[shards[i]] = {};
    }
    std::vector<size_t>& object_indexes = manifest.object_indexes_by_shard[shards[i]];
    for (SchemaObject& object : shard_inventories[i].objects) {
      object_indexes.push_back(
          find_or_append(manifest.objects, std::move(object), std::equal_to()));
    }
    inventory.estimated_row_count += shard_inventories[i].estimated_row_count;
    inventory.warnings.merge(shard_inventories[i].warnings);
    std::erase_if(unmatched_names, [&](auto& table_name) {
      return shard_inventories[i].all_names.contains(table_name);
    });
  }
  if (!unmatched_names.empty())
    throw PreconditionError("--skip {}: the database has no table or object with that name",
                            *unmatched_names.begin());
  for (DumpedTable& table : manifest.tables) {
    if (table.role != TableRole::kLocal && table.shard_checksums.size() != shards.size()) {
      throw PreconditionError(
          "table {} is missing or defined differently on some shards; run `shunt shards check` for "
          "details",
          table.name);
    }
    if (table.role == TableRole::kShared) table.shard_checksums = {{selected_shard, {}}};
  }
  return inventory;
}

}  // namespace shunt::sharding::backup
