#include "clickhouse/copy/staging_tables.h"

#include <format>

#include "base/parallel.h"
#include "clickhouse/client/storage.h"

namespace shunt::clickhouse {
namespace {

// Executes `sql`, which creates or drops `table_name`. If that fails for a replicated table, an old
// server leaves the data directory behind, which blocks DROP DATABASE. A Log table of the same name
// is then created, because dropping it later removes the directory.
void execute_table_ddl(const Node& node, const TableName& table_name, const std::string& sql,
                       const QueryOptions& query_options) {
  try {
    node.execute_sql(sql, query_options);
  } catch (const ServerError&) {
    node.execute_sql(
        std::format("CREATE TABLE IF NOT EXISTS {} (x UInt8) ENGINE = Log", table_name.to_sql()),
        query_options);
    throw;
  }
}

}  // namespace

TableName StagingTables::get_table_name(std::string_view name_prefix) const {
  return {table_.staging_database, std::format("{}_{}", name_prefix, token_)};
}

TableName StagingTables::allocate_table_name(std::string_view name_prefix) {
  return get_table_name(std::format("{}{}", name_prefix, ++transfer_table_count_));
}

TableDdl StagingTables::build_ddl(const Node& node) const {
  TableDdl ddl = table_.get_local_table(node).ddl;
  ddl.replication_arguments.clear();
  // Constraints are omitted, because rows stored before a constraint was added may violate it.
  std::erase_if(ddl.elements,
                [](const auto& element) { return element.starts_with("CONSTRAINT "); });
  for (std::string& element : ddl.elements) {
    if (node.get_dialect().forwards_materialized_columns()) break;
    for (const Token& token : tokenize_sql(element)) {
      if (token.text != "MATERIALIZED") continue;
      element.replace(token.text.data() - element.data(), token.text.size(), "DEFAULT");
      break;
    }
  }
  for (const auto& [setting_name, value] : node.get_dialect().get_staging_table_settings()) {
    ddl.settings[setting_name] = value;
  }
  return ddl;
}

void StagingTables::create_table(const Node& node, const TableName& table_name) const {
  node.execute_sql(build_ddl(node).build_create_sql(table_name),
                   table_.make_query_options("create"));
}

std::vector<std::string> StagingTables::build_replication_arguments(
    const Node& node, const TableName& table_name) const {
  const LocalTable& local_table = table_.get_local_table(node);
  // The path is a sibling of the user's table's path, in the same auxiliary Keeper if it uses one.
  return {quote_literal(std::format("{}{}_shunt_{}", get_keeper_prefix(local_table.ddl),
                                    local_table.keeper_path, table_name.table)),
          quote_literal(local_table.replica_name)};
}

void StagingTables::create_replicated_table(const Nodes& replicas,
                                            const TableName& table_name) const {
  // The replicas are created sequentially, because old servers fail on concurrent first replicas.
  for (const Node* node : replicas) {
    TableDdl replica_ddl = build_ddl(*node);
    replica_ddl.replication_arguments = build_replication_arguments(*node, table_name);
    execute_table_ddl(*node, table_name, replica_ddl.build_create_sql(table_name),
                      table_.make_query_options("create"));
  }
}

void StagingTables::drop_all_tables() const {
  drop_staging_tables(table_, std::format("endsWith(name, {})", quote_literal(token_)),
                      table_.make_query_options("discard"));
}

void StagingTables::drop_transfer_tables() const {
  if (transfer_table_count_ == 0) return;
  drop_staging_tables(
      table_,
      std::format("endsWith(name, {}) AND match(name, '^[a-z]+[0-9]+_')", quote_literal(token_)),
      table_.make_query_options("discard"));
}

void drop_staging_tables(const Table& table, const std::string& condition,
                         const QueryOptions& query_options) {
  for_each_in_parallel(table.cluster->get_shards(), [&](const Shard& shard) {
    // Replicas drop their tables sequentially, so that the last one removes the path in Keeper.
    for (const Node* node : shard.replicas) {
      auto table_names = node->query_column(
          std::format("SELECT name FROM system.tables WHERE database = {} AND {}",
                      quote_literal(table.staging_database), condition));
      // Dropping a read-only replica would leave its path in Keeper.
      if (!table_names.empty() && table.is_replicated() &&
          node->query_uint64(
              "SELECT count() FROM system.replicas WHERE (is_readonly OR is_session_expired)"
              " AND database = " +
              quote_literal(table.staging_database) + " AND table IN " +
              quote_literal_list(table_names)) > 0) {
        throw RetryableError(
            "cannot drop staging tables: replica {} is read-only because it has no Keeper session",
            node->get_name());
      }
      for (const auto& table_name : table_names) {
        const TableName qualified_name{table.staging_database, table_name};
        execute_table_ddl(*node, qualified_name, build_drop_table_sql(*node, qualified_name),
                          query_options);
      }
    }
  });
}

}  // namespace shunt::clickhouse
