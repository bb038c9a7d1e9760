#pragma once

#include "mysql/schema/schema.h"
#include "mysql/sql/lexer.h"
#include "sharding/map/shard_map.h"

namespace shunt::sharding {

struct KeyColumn : mysql::Column {
  bool has_default = false;  // The column has a default other than NULL.
  size_t max_length = 0;     // The maximum length of a string key, in characters.
  // A numeric key is a multiple of `step` in [`min_value`, `max_value`].
  int scale = 0;
  Decimal step;
  Decimal min_value;
  Decimal max_value;

  // Returns SQL that converts the string expression `sql` to this column's character set and
  // collation.
  std::string build_conversion_sql(std::string_view sql) const;
};

// A table listed in the shard map, with its definition as read from a shard.
struct MappedTable {
  std::string name;
  const ShardingRule* rule = nullptr;  // It is null for a shared table.
  std::vector<mysql::Column> columns;  // It is empty if the table does not exist.
  KeyColumn key;
  std::string auto_increment_column;  // It is empty if the table has no such column.
  bool has_volatile_default = false;
  bool is_transactional = true;
  std::string routing_error;  // The reason why the table cannot be routed, or empty if it can.
  ShardSet owners;
  int colocation_group = 0;  // Tables in the same group store equal keys on the same shard.

  const mysql::Column* find_column(std::string_view column_name) const;
};

// The schema information that routing needs. It is read from one shard and assumed to be the same
// on all shards.
class Catalog {
 public:
  // Loads the schema through `connection`. If that is null, the catalog starts without tables.
  Catalog(std::shared_ptr<const ShardMap> shard_map, mysql::Connection* connection);

  // Adds `table`, replacing any table of the same name.
  void add_table(MappedTable table);

  const ShardMap& get_map() const { return *map_; }
  // Returns whether the qualifier `database` refers to the sharded database. An empty one does.
  bool is_sharded_database(std::string_view database) const;
  bool has_single_database_name() const { return databases_.size() == 1; }
  const MappedTable* find_table(const mysql::TableName& name) const;
  // These return whether `name` is a view or stored function that may access tables of the map
  // without the router being able to detect it.
  bool is_opaque_view(const mysql::TableName& name) const;
  bool is_opaque_function(const mysql::TableName& name) const;

  std::string server_version;
  mysql::ServerVersion server_release;
  std::string sql_mode;
  size_t max_packet_bytes = 0;

 private:
  std::string normalize_case(std::string_view name) const;
  std::string get_lookup_key(const mysql::TableName& name) const;
  void read_tables(mysql::Connection& connection);
  void read_opaque_objects(mysql::Connection& connection);

  std::shared_ptr<const ShardMap> map_;
  bool is_case_insensitive_ = false;
  std::set<std::string, std::less<>> databases_;
  std::map<std::string, MappedTable, std::less<>> tables_;
  std::set<std::string> opaque_views_;
  std::set<std::string> opaque_functions_;
};

}  // namespace shunt::sharding
