#pragma once

#include "mysql/client/server_info.h"
#include "mysql/sql/dialect.h"

namespace shunt::mysql {

constexpr std::string_view kRowIdColumn = "_tidb_rowid";

struct Column {
  std::string name;
  std::string type;       // DATA_TYPE, such as "varchar".
  std::string full_type;  // COLUMN_TYPE, such as "varchar(20)".
  std::string charset;    // Empty unless the column has a character string type.
  std::string collation;
  bool is_nullable = false;
  std::string extra;  // The EXTRA attribute, in lower case.
  bool is_generated = false;

  bool is_integer() const;
  bool is_exact_numeric() const;
  // Returns true if the type is DATE, DATETIME or TIMESTAMP.
  bool is_temporal() const;
  // Returns true if an UPDATE can change the column without assigning to it, because it is
  // generated or has an ON UPDATE clause.
  bool is_auto_updated() const;
  // Returns true if `other` stores and compares every value of this column identically.
  bool has_same_type(const Column& other) const;
};

// The columns to select from information_schema.COLUMNS. parse_column() expects a result whose
// first columns are these, in this order.
constexpr std::string_view kColumnSelectList =
    "COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME, COLLATION_NAME, IS_NULLABLE, EXTRA,"
    " GENERATION_EXPRESSION";
Column parse_column(const QueryResult& result, size_t row_index);

// Returns the names of the columns that `SELECT *` expands to, which excludes INVISIBLE columns.
std::vector<std::string> get_visible_column_names(std::span<const Column> columns);

struct Index {
  std::string name;
  bool is_unique = false;
  // The column names in index order. A functional key part has an empty name.
  std::vector<std::string> columns;
  // The number of leading columns by which an index scan returns sorted rows.
  size_t ordered_column_count = 0;
  // True if no key part is a column prefix or an expression.
  bool has_only_full_columns = true;
};

struct Table {
  TableName name;  // The name in the letter case that the server reports.
  bool is_view = false;
  std::string engine;
  bool is_system_versioned = false;  // True for a MariaDB table WITH SYSTEM VERSIONING.
  bool is_partitioned = false;
  bool has_row_id = false;  // True if the table has TiDB's hidden column kRowIdColumn.
  std::vector<Column> columns;
  std::vector<Index> indexes;  // The primary key, if any, is the first element.

  // TiDB also reports its storage engine as InnoDB.
  bool supports_transactions() const { return engine == "InnoDB"; }
  const Column* find_column(std::string_view column_name) const;
  const Index* get_primary_key() const;
};

// Returns the metadata of the table `name`, or nullopt if it does not exist or is not visible to
// the account.
std::optional<Table> find_table(ConnectionPool& pool, Flavor flavor, const TableName& name);
// Like find_table(), but throws PreconditionError if the table is not found or `name` has no
// database.
Table read_table(ConnectionPool& pool, Flavor flavor, const TableName& name);

// Returns the output of SHOW CREATE TABLE for `table`.
std::string read_create_table_sql(Connection& connection, const TableName& table);
// Returns the AUTO_INCREMENT table option of `create_sql`, or nullopt if it has none.
std::optional<uint64_t> parse_auto_increment(const std::string& create_sql);
// Returns the output of SHOW CREATE TABLE without the AUTO_INCREMENT and AUTO_RANDOM_BASE table
// options, which change when rows are inserted.
std::string read_normalized_ddl(Connection& connection, const TableName& table);

// Detects schema changes to the tables passed to watch_table(). check_unchanged() is thread-safe.
class SchemaGuard {
 public:
  void watch_table(ConnectionPool& pool, const TableName& table);
  // Throws NonRetryableError if a table's DDL has changed since watch_table(). If the open
  // transaction of `connection` has accessed the tables, its metadata locks keep the result valid
  // until it commits.
  void check_unchanged(Connection& connection) const;

 private:
  std::vector<std::pair<TableName, std::string>> expected_ddls_;
};

// Returns an SQL condition that selects the rows of an information_schema view whose
// `database_column` and `table_column` match `name`.
std::string build_table_filter(const TableName& name,
                               std::string_view database_column = "TABLE_SCHEMA",
                               std::string_view table_column = "TABLE_NAME");

}  // namespace shunt::mysql
