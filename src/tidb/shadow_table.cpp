#include "tidb/shadow_table.h"

#include <format>

#include "mysql/schema/dependencies.h"
#include "mysql/schema/table_ddl.h"

namespace shunt::tidb {
namespace {

using namespace mysql;

TableName add_timestamp_suffix(TableName name, std::string_view infix, const DateTime& utc_time) {
  std::string timestamp_digits = utc_time.to_string();
  std::erase_if(timestamp_digits, [](char character) { return std::isdigit(character) == 0; });
  const std::string suffix = std::format("_{}_{}", infix, timestamp_digits);
  constexpr size_t kMaxTableNameLength = 64;
  size_t prefix_length = std::min(name.table.size(), kMaxTableNameLength - suffix.size());
  // The name must not be truncated inside a UTF-8 sequence.
  while ((name.table[prefix_length] & 0xC0) == 0x80) --prefix_length;
  name.table = name.table.substr(0, prefix_length) + suffix;
  return name;
}

}  // namespace

ShadowTable::ShadowTable(ConnectionPool& pool, Flavor flavor, TableName original_name,
                         const DateTime& utc_time, TableName name)
    : pool_(pool),
      flavor_(flavor),
      original_name_(std::move(original_name)),
      name_(name.table.empty() ? add_timestamp_suffix(original_name_, "at", utc_time)
                               : std::move(name)),
      backup_name_(add_timestamp_suffix(original_name_, "before", utc_time)) {
  if (name_.database.empty()) name_.database = original_name_.database;
}

bool ShadowTable::table_exists(const TableName& table) const {
  return find_table(pool_, flavor_, table).has_value();
}

void ShadowTable::create(const std::string& create_table_sql) {
  TableDdl table_ddl = TableDdl::parse(create_table_sql);
  std::erase_if(table_ddl.constraints, std::mem_fn(&Constraint::is_foreign_key));
  pool_.execute(table_ddl.build_create_sql(name_));
}

void ShadowTable::drop() { pool_.execute("DROP TABLE IF EXISTS " + name_.to_sql()); }

void ShadowTable::check_swappable(const std::string& create_table_sql) const {
  if (table_exists(backup_name_))
    throw PreconditionError(
        "cannot rename the original table to {}, which already exists; rename or drop that table",
        backup_name_.to_string());
  if (TableDdl::parse(create_table_sql).has_foreign_keys() ||
      !read_referencing_foreign_keys(pool_, original_name_).empty() ||
      !read_triggers(pool_, original_name_).empty()) {
    throw PreconditionError(
        "table {} has foreign keys or triggers, which would remain attached to the original after "
        "a swap; omit --swap and read the rows from the copy",
        original_name_.to_string());
  }
}

void ShadowTable::swap_with_original() {
  if (is_swapped()) return;
  const std::string create_table_sql =
      read_create_table_sql(*pool_.acquire_connection(), original_name_);
  check_swappable(create_table_sql);
  // The copy inherits the original's AUTO_INCREMENT value, so that ids allocated after the snapshot
  // are not reused.
  if (const auto next_auto_increment = parse_auto_increment(create_table_sql)) {
    pool_.execute(
        std::format("ALTER TABLE {} AUTO_INCREMENT = {}", name_.to_sql(), *next_auto_increment));
  }
  pool_.execute(std::format("RENAME TABLE {0} TO {1}, {2} TO {0}", original_name_.to_sql(),
                            backup_name_.to_sql(), name_.to_sql()));
}

}  // namespace shunt::tidb
