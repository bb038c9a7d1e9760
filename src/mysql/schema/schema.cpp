#include "mysql/schema/schema.h"

#include <format>
#include <ranges>

#include "base/strings.h"
#include "base/suggestion.h"

namespace shunt::mysql {
namespace {

std::vector<Column> read_columns(ConnectionPool& pool, const TableName& name) {
  const QueryResult result = pool.execute(
      std::format("SELECT {} FROM information_schema.COLUMNS WHERE {} ORDER BY ORDINAL_POSITION",
                  kColumnSelectList, build_table_filter(name)));
  return std::views::iota(0UZ, result.rows.size()) |
         std::views::transform([&](size_t i) { return parse_column(result, i); }) |
         std::ranges::to<std::vector>();
}

std::vector<Index> read_indexes(ConnectionPool& pool, const Table& table) {
  const QueryResult result = pool.execute("SHOW INDEX FROM " + table.name.to_sql());
  std::vector<Index> indexes;
  std::string direction;
  for (size_t i = 0; i < result.rows.size(); ++i) {
    auto get_field = [&](std::string_view name) { return result.get_string(i, name); };
    if (indexes.empty() || indexes.back().name != get_field("Key_name")) {
      indexes.push_back({get_field("Key_name"), get_field("Non_unique") == "0"});
      direction = get_field("Collation");
    }
    Index& index = indexes.back();
    const Column* column = table.find_column(get_field("Column_name"));
    // MariaDB appends the row_end column to the unique indexes of a system-versioned table. All
    // current rows have the same row_end, so it does not affect uniqueness.
    if (table.is_system_versioned && (column == nullptr || column->is_generated) &&
        !index.columns.empty() && index.is_unique) {
      continue;
    }
    index.has_only_full_columns &= column != nullptr && get_field("Sub_part").empty();
    bool is_ordered = index.has_only_full_columns && get_field("Index_type") == "BTREE" &&
                      get_field("Collation") == direction && get_field("Visible") != "NO" &&
                      get_field("Ignored") != "YES";
    if (is_ordered && index.ordered_column_count == index.columns.size())
      ++index.ordered_column_count;
    index.columns.push_back(column != nullptr ? column->name : "");
  }
  std::ranges::stable_partition(indexes, [](auto& index) { return index.name == "PRIMARY"; });
  return indexes;
}

// Returns the offset of `option_prefix` in the table options of `create_sql`, or npos. Matches
// inside the table comment, which follows the counter options, are ignored.
size_t find_table_option(const std::string& create_sql, std::string_view option_prefix) {
  const size_t options_begin = create_sql.rfind("\n)");
  const size_t position = create_sql.find(option_prefix, options_begin);
  return position < create_sql.find(" COMMENT='", options_begin) ? position : std::string::npos;
}

// Returns a spelling suggestion for the table part of `name`, or else for its database part.
std::string suggest_table_name(ConnectionPool& pool, const TableName& name) {
  auto list_names = [&](std::string_view column, std::string_view filter_column,
                        const std::string& value) {
    const QueryResult result =
        pool.execute(std::format("SELECT {} FROM information_schema.TABLES WHERE {} = {}", column,
                                 filter_column, quote_literal(value)));
    std::vector<std::string> names;
    for (size_t i = 0; i < result.rows.size(); ++i) names.push_back(result.get_string(i, 0));
    return names;
  };
  const std::string suggestion =
      format_suggestion(name.table, list_names("TABLE_NAME", "TABLE_SCHEMA", name.database));
  return !suggestion.empty()
             ? suggestion
             : format_suggestion(name.database,
                                 list_names("TABLE_SCHEMA", "TABLE_NAME", name.table));
}

}  // namespace

std::optional<uint64_t> parse_auto_increment(const std::string& create_sql) {
  constexpr std::string_view kOptionPrefix = " AUTO_INCREMENT=";
  const size_t position = find_table_option(create_sql, kOptionPrefix);
  if (position == std::string::npos) return std::nullopt;
  return std::stoull(create_sql.substr(position + kOptionPrefix.size()));
}

std::string read_normalized_ddl(Connection& connection, const TableName& table) {
  std::string create_sql = read_create_table_sql(connection, table);
  for (std::string_view option_prefix :
       {" AUTO_INCREMENT=", " /*T![auto_rand_base] AUTO_RANDOM_BASE="}) {
    size_t position = find_table_option(create_sql, option_prefix);
    if (position == std::string::npos) continue;
    size_t end = create_sql.find_first_not_of("0123456789", position + option_prefix.size());
    if (end != std::string::npos && create_sql.compare(end, 3, " */") == 0) end += 3;
    create_sql.erase(position, end - position);
  }
  return create_sql;
}

Column parse_column(const QueryResult& result, size_t row_index) {
  auto get_field = [&](size_t column_index) { return result.get_string(row_index, column_index); };
  return {get_field(0),
          to_lowercase(get_field(1)),
          get_field(2),
          get_field(3),
          get_field(4),
          get_field(5) == "YES",
          to_lowercase(get_field(6)),
          !get_field(7).empty()};
}

std::vector<std::string> get_visible_column_names(std::span<const Column> columns) {
  std::vector<std::string> names;
  for (const Column& column : columns) {
    if (!column.extra.contains("invisible")) names.push_back(column.name);
  }
  return names;
}

bool Column::is_integer() const {
  return is_in_word_list(type, "tinyint smallint mediumint int bigint");
}

bool Column::is_exact_numeric() const { return is_integer() || type == "decimal"; }

bool Column::is_temporal() const { return is_in_word_list(type, "date datetime timestamp"); }

bool Column::is_auto_updated() const { return is_generated || extra.contains("on update"); }

bool Column::has_same_type(const Column& other) const {
  if (!is_integer()) return full_type == other.full_type && collation == other.collation;
  return type == other.type &&
         full_type.contains("unsigned") == other.full_type.contains("unsigned");
}

const Column* Table::find_column(std::string_view column_name) const {
  static const Column row_id_column{std::string(kRowIdColumn), "bigint", "bigint"};
  auto it = std::ranges::find_if(
      columns, [&](auto& candidate) { return is_same_identifier(candidate.name, column_name); });
  if (it != columns.end()) return &*it;
  return has_row_id && is_same_identifier(column_name, kRowIdColumn) ? &row_id_column : nullptr;
}

const Index* Table::get_primary_key() const {
  return !indexes.empty() && indexes.front().name == "PRIMARY" ? &indexes.front() : nullptr;
}

std::string build_table_filter(const TableName& name, std::string_view database_column,
                               std::string_view table_column) {
  return std::format("{} = {} AND {} = {}", database_column, quote_literal(name.database),
                     table_column, quote_literal(name.table));
}

std::optional<Table> find_table(ConnectionPool& pool, Flavor flavor, const TableName& name) {
  const QueryResult result = pool.execute(
      std::format("SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE, CREATE_OPTIONS, {} FROM"
                  " information_schema.TABLES WHERE {}",
                  flavor == Flavor::kTiDb ? "TIDB_PK_TYPE" : "NULL", build_table_filter(name)));
  if (result.rows.empty()) return std::nullopt;
  Table table{.name = {result.get_string(0, 0), result.get_string(0, 1)},
              .is_view = result.get_string(0, 2).contains("VIEW"),
              .engine = result.get_string(0, 3),
              .is_system_versioned = result.get_string(0, 2) == "SYSTEM VERSIONED",
              .is_partitioned = result.get_string(0, 4).contains("partitioned"),
              .has_row_id = result.get_string(0, 5).starts_with("NON")};
  table.columns = read_columns(pool, table.name);
  if (!table.is_view) table.indexes = read_indexes(pool, table);
  return table;
}

Table read_table(ConnectionPool& pool, Flavor flavor, const TableName& name) {
  if (name.database.empty()) {
    throw PreconditionError(
        "no database is selected for table {0}; append /DATABASE to the URL, or qualify the name "
        "as DATABASE.{0}",
        name.table);
  }
  if (auto table = find_table(pool, flavor, name)) return *table;
  throw PreconditionError("{} has no table {}, or this account has no privileges on it{}",
                          pool.get_endpoint().url.get_address(), name.to_string(),
                          suggest_table_name(pool, name));
}

std::string read_create_table_sql(Connection& connection, const TableName& table) {
  return connection.execute("SHOW CREATE TABLE " + table.to_sql()).get_string(0, 1);
}

void SchemaGuard::watch_table(ConnectionPool& pool, const TableName& table) {
  expected_ddls_.emplace_back(table, read_normalized_ddl(*pool.acquire_connection(), table));
}

void SchemaGuard::check_unchanged(Connection& connection) const {
  for (const auto& [table, expected_ddl] : expected_ddls_) {
    if (read_normalized_ddl(connection, table) == expected_ddl) continue;
    throw NonRetryableError(
        "{} was altered while the job was running. No chunk has been committed since the schema "
        "change",
        table.to_string());
  }
}

}  // namespace shunt::mysql
