#pragma once

#include "clickhouse/client/server.h"

namespace shunt::clickhouse {

// Returns the server's macros from system.macros, as a map from name to substitution.
Settings read_macros(const Server& server);
// Returns `text` with each "{name}" replaced by the value that `macros` has for that name.
std::string expand_macros(std::string text, const Settings& macros);

// Describes a table with the Distributed engine.
struct DistributedTable {
  TableName name;
  TableDdl ddl;
  std::string cluster_name;  // The cluster's name has its macros expanded.
  TableName local_name;
  std::string sharding_key;  // The expression is empty if the table has no sharding key.
};

// A snapshot of a server's tables that store no rows and read from other tables: Distributed and
// Merge tables, views, and similar engines. The Server must outlive the Catalog.
class Catalog {
 public:
  struct Entry {
    TableName name;
    std::string engine;
    std::string create_sql;
    // find_reader_tables() sets this if the entry reads the table with no intermediate table.
    bool is_direct_reader = false;
  };

  explicit Catalog(const Server& server);

  const std::vector<DistributedTable>& get_distributed_tables() const {
    return distributed_tables_;
  }
  // Returns the Distributed table `name`. Throws PreconditionError if there is none; the message
  // suggests a similar name.
  const DistributedTable& find_distributed_table(const TableName& name) const;
  // Returns the entries through which a query may read `table`, directly or transitively. The
  // result may contain false positives.
  std::vector<Entry> find_reader_tables(const TableName& table) const;

 private:
  bool reads_from_table(const Entry& entry, const TableName& table) const;

  const Server& server_;
  std::vector<Entry> entries_;
  std::vector<DistributedTable> distributed_tables_;
};

}  // namespace shunt::clickhouse
