#pragma once

#include "mysql/schema/schema.h"
#include "sharding/metadata/admin_client.h"

namespace shunt::sharding {

// A job's connection pools, one for each shard, to the node that was writable at construction.
// Their sessions have foreign key checks disabled. Thread-safe.
class ShardConnections {
 public:
  // Sessions use `extra_settings` in addition to those of mysql::RowWriter. Throws
  // PreconditionError if a shard has no writable node within `timeout`.
  ShardConnections(const std::map<ShardId, Shard>& shards, const Accounts& accounts,
                   milliseconds timeout, const std::vector<std::string>& extra_settings);

  std::vector<ShardId> get_shard_ids() const;
  mysql::ConnectionPool& get_pool(ShardId shard) { return pools_.at(shard); }
  const mysql::ServerInfo& get_server_info(ShardId shard) const { return servers_.at(shard); }
  mysql::TableName get_qualified_name(ShardId shard, const std::string& table) const;
  // Returns the definition of `table` on `shard`, or nullopt if it does not exist. The returned
  // name has no database qualifier, so it is valid on every shard.
  std::optional<mysql::Table> find_table(ShardId shard, const std::string& table);

 private:
  std::map<ShardId, mysql::ConnectionPool> pools_;
  std::map<ShardId, mysql::ServerInfo> servers_;
};

}  // namespace shunt::sharding
