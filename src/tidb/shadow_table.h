#pragma once

#include "mysql/schema/schema.h"
#include "mysql/sql/date_time.h"

namespace shunt::tidb {

// The destination table of a flashback, which can be swapped with the original table.
class ShadowTable {
 public:
  // If `name` is empty, it is derived from `original_name` and `utc_time`. `pool` must outlive this
  // object.
  ShadowTable(mysql::ConnectionPool& pool, mysql::Flavor flavor, mysql::TableName original_name,
              const mysql::DateTime& utc_time, mysql::TableName name);

  const mysql::TableName& get_name() const { return name_; }
  // Returns the name that the original table has after the swap.
  const mysql::TableName& get_backup_name() const { return backup_name_; }

  bool table_exists() const { return table_exists(name_); }
  bool is_swapped() const { return !table_exists(name_) && table_exists(backup_name_); }

  // Creates the table from the original's `create_table_sql`, without its foreign keys, because the
  // parent rows of historical rows may no longer exist.
  void create(const std::string& create_table_sql);
  void drop();

  // Throws PreconditionError if the backup name is in use, or if foreign keys or triggers would
  // remain attached to the original table after a swap.
  void check_swappable(const std::string& create_table_sql) const;
  // Renames both tables atomically. This operation is idempotent.
  void swap_with_original();

 private:
  bool table_exists(const mysql::TableName& table) const;

  mysql::ConnectionPool& pool_;
  mysql::Flavor flavor_;
  mysql::TableName original_name_;
  mysql::TableName name_;
  mysql::TableName backup_name_;
};

}  // namespace shunt::tidb
