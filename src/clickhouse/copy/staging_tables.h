#pragma once

#include "clickhouse/client/table.h"

namespace shunt::clickhouse {

// The staging tables of one attempt to copy one unit. Their names end in `token`, so a statement
// that outlives the attempt cannot modify the tables of another attempt.
class StagingTables {
 public:
  StagingTables(const Table& table, std::string token) : table_(table), token_(std::move(token)) {}

  const std::string& get_token() const { return token_; }
  TableName get_table_name(std::string_view name_prefix) const;
  // Returns the table that holds a target shard's new parts until the commit.
  TableName get_target_table() const { return get_table_name("stage"); }
  // Returns a new table name, unique within this object, for a table used only during a transfer.
  TableName allocate_table_name(std::string_view name_prefix);

  // Both functions create a table that is part-compatible with the user's table and has background
  // merges disabled.
  void create_table(const Node& node, const TableName& table_name) const;
  void create_replicated_table(const Nodes& replicas, const TableName& table_name) const;
  // Returns the Keeper path and the replica name for `table_name`, as SQL literals.
  std::vector<std::string> build_replication_arguments(const Node& node,
                                                       const TableName& table_name) const;

  // On all nodes, these drop every table of the token, or only those from allocate_table_name().
  void drop_all_tables() const;
  void drop_transfer_tables() const;

 private:
  TableDdl build_ddl(const Node& node) const;

  const Table& table_;
  std::string token_;
  int transfer_table_count_ = 0;
};

// Drops, on all nodes, the tables of the staging database that match the SQL `condition`.
void drop_staging_tables(const Table& table, const std::string& condition,
                         const QueryOptions& query_options);

}  // namespace shunt::clickhouse
