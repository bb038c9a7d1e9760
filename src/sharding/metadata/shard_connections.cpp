#include "sharding/metadata/shard_connections.h"

#include <ranges>

#include "mysql/chunking/row_writer.h"

namespace shunt::sharding {

ShardConnections::ShardConnections(const std::map<ShardId, Shard>& shards, const Accounts& accounts,
                                   milliseconds timeout,
                                   const std::vector<std::string>& extra_settings) {
  std::vector<std::string> session_settings = mysql::RowWriter::get_session_settings();
  session_settings.emplace_back("foreign_key_checks = 0, completion_type = 'NO_CHAIN'");
  session_settings.append_range(extra_settings);
  AdminClient admin_client(shards, accounts);
  admin_client.wait_for_writable_nodes(timeout, {});
  for (ShardId shard : admin_client.get_shard_ids()) {
    pools_.try_emplace(shard, admin_client.get_connection(shard).get_endpoint(), session_settings);
    servers_[shard] = mysql::ServerInfo::query_server(get_pool(shard));
  }
}

std::vector<ShardId> ShardConnections::get_shard_ids() const {
  return pools_ | std::views::keys | std::ranges::to<std::vector>();
}

mysql::TableName ShardConnections::get_qualified_name(ShardId shard,
                                                      const std::string& table) const {
  return {get_server_info(shard).endpoint.database, table};
}

std::optional<mysql::Table> ShardConnections::find_table(ShardId shard, const std::string& table) {
  auto table_definition = mysql::find_table(get_pool(shard), get_server_info(shard).flavor,
                                            get_qualified_name(shard, table));
  if (table_definition) table_definition->name.database.clear();
  return table_definition;
}

}  // namespace shunt::sharding
