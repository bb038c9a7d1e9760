#include "sharding/metadata/catalog.h"

#include <expected>
#include <format>

#include "base/strings.h"
#include "mysql/sql/syntax.h"

namespace shunt::sharding {
namespace {

using mysql::quote_literal;

void set_bounds(KeyColumn& key, int precision) {
  key.step = Decimal::from_power_of_ten(-key.scale);
  const bool is_unsigned = key.full_type.contains("unsigned");
  if (key.is_integer()) {
    const std::map<std::string, int> bit_widths = {
        {"tinyint", 8}, {"smallint", 16}, {"mediumint", 24}, {"int", 32}, {"bigint", 64}};
    const uint64_t max_integer =
        ~uint64_t{0} >> (64 - bit_widths.at(key.type) + (is_unsigned ? 0 : 1));
    key.max_value = *Decimal::parse(std::to_string(max_integer));
  } else {
    key.max_value = Decimal::from_power_of_ten(precision - key.scale) - key.step;
  }
  if (!is_unsigned) key.min_value = key.is_integer() ? -key.max_value - key.step : -key.max_value;
}

// Returns an error if the column's character set cannot represent a string key of `placement`, or
// if two keys that are equal under its collation are assigned to different shards.
std::expected<void, std::string> validate_string_keys(mysql::Connection& connection,
                                                      const KeyColumn& key,
                                                      const Placement& placement) {
  const std::string keys_json = join_strings(placement.string_keys, ",", [](auto& entry) {
    return std::format(R"(["{}",{}])", to_hex(entry.first), entry.second);
  });
  const mysql::QueryResult query_result = connection.execute(std::format(
      "SELECT MIN(h), MAX(h), COUNT(DISTINCT shard) FROM (SELECT h, shard, {} k FROM JSON_TABLE("
      "'[{}]', '$[*]' COLUMNS (h BLOB PATH '$[0]', shard INT PATH '$[1]')) j) listed GROUP BY k"
      " HAVING COUNT(DISTINCT shard) > 1 OR MAX(HEX(CONVERT(k USING utf8mb4)) <> h) LIMIT 1",
      key.build_conversion_sql("CONVERT(UNHEX(h) USING utf8mb4)"), keys_json));
  if (query_result.rows.empty()) return {};
  if (query_result.get_uint64(0, 2) == 1) {
    return std::unexpected(std::format("character set {} cannot represent the key '{}'",
                                       key.charset, from_hex(query_result.get_string())));
  }
  return std::unexpected(std::format(
      "keys '{}' and '{}' are equal under collation {}, but are assigned to different shards",
      from_hex(query_result.get_string(0, 0)), from_hex(query_result.get_string(0, 1)),
      key.collation));
}

// Returns an error if `table.key` cannot be the sharding key. Sets the bounds of a numeric key.
std::expected<void, std::string> validate_key_column(mysql::Connection& connection,
                                                     MappedTable& table, int precision) {
  KeyColumn& key = table.key;
  const Placement& placement = table.rule->placement;
  if (key.name.empty()) {
    return std::unexpected(std::format(
        "the table has no column {}; the sharding key must be a single non-generated column",
        table.rule->column));
  }
  if (key.is_auto_updated()) {
    return std::unexpected(std::format(
        "the sharding key {} is computed by the server; choose a column that only clients set",
        key.name));
  }
  if (key.is_exact_numeric() && key.scale <= Decimal::kScale && precision - key.scale <= 20) {
    set_bounds(key, precision);
    if (placement.string_keys.empty()) return {};
    return std::unexpected(std::format(
        "column {} is numeric, but the map lists strings for it; list unquoted numbers", key.name));
  }
  if (!is_in_word_list(key.type, "char varchar binary varbinary enum")) {
    return std::unexpected(
        std::format("the sharding key {} has type {}; it must be an integer, a DECIMAL of up to 20 "
                    "digits and 18 decimals, "
                    "a CHAR, VARCHAR, BINARY, VARBINARY or ENUM",
                    key.name, key.full_type));
  }
  if (!placement.ranges.empty()) {
    return std::unexpected(std::format(
        "column {} has a string type, but the map lists numbers for it; quote them", key.name));
  }
  return validate_string_keys(connection, key, placement);
}

bool references_identifier(std::string_view definition, const std::string& name) {
  return to_lowercase(definition).contains(to_lowercase(mysql::quote_identifier(name)));
}

}  // namespace

std::string KeyColumn::build_conversion_sql(std::string_view sql) const {
  if (charset.empty()) return std::format("CAST({} AS BINARY)", sql);
  return std::format("CONVERT({} USING {}) COLLATE {}", sql, charset, collation);
}

const mysql::Column* MappedTable::find_column(std::string_view column_name) const {
  const auto it = std::ranges::find_if(columns, [&](auto& candidate_column) {
    return mysql::is_same_identifier(candidate_column.name, column_name);
  });
  return it == columns.end() ? nullptr : &*it;
}

Catalog::Catalog(std::shared_ptr<const ShardMap> shard_map, mysql::Connection* connection)
    : map_(std::move(shard_map)) {
  if (connection != nullptr) {
    const mysql::QueryResult server_variables = connection->execute(
        "SELECT VERSION(), @@global.sql_mode, @@max_allowed_packet, @@lower_case_table_names");
    server_version = server_variables.get_string();
    server_release.is_mariadb = server_version.contains("MariaDB");
    auto version_components = split_string(server_version, '.');
    version_components.resize(3, "0");
    for (auto version_component : version_components)
      server_release.version_id =
          100 * server_release.version_id + std::stoi(std::string(version_component));
    // Earlier MySQL releases may lose an XA transaction's binary log position in a crash.
    if (server_release.version_id < (server_release.is_mariadb ? 10'06'00 : 8'00'30)) {
      throw PreconditionError(
          "a shard runs server version {}; the router requires at least MariaDB 10.6 or MySQL "
          "8.0.30",
          server_version);
    }
    sql_mode = server_variables.get_string(0, 1);
    max_packet_bytes = server_variables.get_uint64(0, 2);
    is_case_insensitive_ = server_variables.get_uint64(0, 3) != 0;
  }
  for (const auto& [shard_id, shard] : map_->shards)
    databases_.insert(normalize_case(shard.get_database()));
  if (connection == nullptr) return;
  read_tables(*connection);
  read_opaque_objects(*connection);
}

void Catalog::add_table(MappedTable table) {
  if (const auto rule = map_->rules.find(table.name); rule != map_->rules.end()) {
    table.rule = &rule->second;
    table.owners = table.rule->placement.get_owners();
  }
  table.colocation_group = static_cast<int>(tables_.size());
  for (const auto& [name, other_table] : tables_) {
    const bool has_same_key_type =
        table.rule != nullptr && other_table.rule != nullptr &&
        table.key.is_exact_numeric() == other_table.key.is_exact_numeric() &&
        table.key.collation == other_table.key.collation;
    if (has_same_key_type && table.rule->placement == other_table.rule->placement)
      table.colocation_group = other_table.colocation_group;
  }
  const std::string name = normalize_case(table.name);
  tables_[name] = std::move(table);
}

void Catalog::read_tables(mysql::Connection& connection) {
  for (const std::string& name : map_->get_table_names()) {
    const mysql::QueryResult query_result = connection.execute(std::format(
        "SELECT {}, COLUMN_DEFAULT, CHARACTER_MAXIMUM_LENGTH, NUMERIC_SCALE, NUMERIC_PRECISION FROM"
        " information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = {} ORDER BY"
        " ORDINAL_POSITION",
        mysql::kColumnSelectList, quote_literal(name)));
    const auto rule = map_->rules.find(name);
    MappedTable table{name, rule == map_->rules.end() ? nullptr : &rule->second};
    int precision = 0;
    for (size_t i = 0; i < query_result.rows.size(); ++i) {
      const mysql::Column& column =
          table.columns.emplace_back(mysql::parse_column(query_result, i));
      const mysql::Value& default_value = query_result.rows[i][8];
      if (column.extra.contains("auto_increment")) table.auto_increment_column = column.name;
      for (auto function_name : split_string(mysql::kVolatileFunctions, ' ')) {
        table.has_volatile_default |=
            to_lowercase(default_value.value_or("")).contains(std::format("{}(", function_name));
      }
      if (table.rule == nullptr || !mysql::is_same_identifier(column.name, table.rule->column))
        continue;
      table.key = {column,
                   default_value && !(server_release.is_mariadb && *default_value == "NULL"),
                   query_result.get_uint64(i, 9), static_cast<int>(query_result.get_uint64(i, 10))};
      precision = static_cast<int>(query_result.get_uint64(i, 11));
    }
    table.is_transactional =
        connection
            .execute(
                "SELECT 1 FROM information_schema.TABLES WHERE ENGINE <> 'InnoDB' AND TABLE_SCHEMA"
                " = DATABASE() AND TABLE_NAME = " +
                quote_literal(name))
            .rows.empty();
    if (table.rule != nullptr && !table.columns.empty()) {
      table.routing_error = validate_key_column(connection, table, precision).error_or("");
    }
    add_table(std::move(table));
  }
}

void Catalog::read_opaque_objects(mysql::Connection& connection) {
  const mysql::QueryResult functions = connection.execute(
      "SELECT ROUTINE_SCHEMA, ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_TYPE ="
      " 'FUNCTION' AND SQL_DATA_ACCESS <> 'NO SQL' AND ROUTINE_SCHEMA <> 'sys'");
  std::vector<std::string> opaque_names = map_->get_table_names();
  for (size_t i = 0; i < functions.rows.size(); ++i) {
    opaque_functions_.insert(
        get_lookup_key({functions.get_string(i, 0), functions.get_string(i, 1)}));
    opaque_names.push_back(functions.get_string(i, 1));
  }
  const mysql::QueryResult views = connection.execute(
      "SELECT TABLE_SCHEMA, TABLE_NAME, VIEW_DEFINITION FROM information_schema.VIEWS WHERE"
      " TABLE_SCHEMA NOT IN ('sys', 'mysql', 'information_schema')");
  // Without the SHOW VIEW privilege, VIEW_DEFINITION is empty, so the view may reference any table.
  for (size_t name_index = 0; name_index < opaque_names.size(); ++name_index) {
    for (size_t i = 0; i < views.rows.size(); ++i) {
      const mysql::TableName view{views.get_string(i, 0), views.get_string(i, 1)};
      const std::string definition = views.get_string(i, 2);
      if (!definition.empty() && !references_identifier(definition, opaque_names[name_index]))
        continue;
      if (opaque_views_.insert(get_lookup_key(view)).second) opaque_names.push_back(view.table);
    }
  }
}

std::string Catalog::normalize_case(std::string_view name) const {
  return is_case_insensitive_ ? to_lowercase(name) : std::string(name);
}

std::string Catalog::get_lookup_key(const mysql::TableName& name) const {
  return to_lowercase(is_sharded_database(name.database) ? name.table : name.to_string());
}

bool Catalog::is_sharded_database(std::string_view database) const {
  return database.empty() || databases_.contains(normalize_case(database));
}

const MappedTable* Catalog::find_table(const mysql::TableName& name) const {
  const auto it = tables_.find(normalize_case(name.table));
  return it != tables_.end() && is_sharded_database(name.database) ? &it->second : nullptr;
}

bool Catalog::is_opaque_view(const mysql::TableName& name) const {
  return !opaque_views_.empty() && opaque_views_.contains(get_lookup_key(name));
}

bool Catalog::is_opaque_function(const mysql::TableName& name) const {
  return !opaque_functions_.empty() && opaque_functions_.contains(get_lookup_key(name));
}

}  // namespace shunt::sharding
