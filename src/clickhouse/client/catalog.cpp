#include "clickhouse/client/catalog.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "base/suggestion.h"

namespace shunt::clickhouse {

Settings read_macros(const Server& server) {
  Settings macros;
  server.query_rows("SELECT macro, substitution FROM system.macros", [&](Row row) {
    std::string macro_name = row.read_string();
    macros[macro_name] = row.read_string();
  });
  return macros;
}

std::string expand_macros(std::string text, const Settings& macros) {
  for (const auto& [macro_name, substitution] : macros)
    text = replace_all(text, "{" + macro_name + "}", substitution);
  return text;
}

Catalog::Catalog(const Server& server) : server_(server) {
  server.query_rows(
      "SELECT database, name, engine, create_table_query FROM system.tables WHERE engine IN"
      " ('Distributed', 'Merge', 'View', 'MaterializedView', 'Buffer', 'Dictionary', 'Alias')"
      " AND database NOT IN ('system', 'information_schema', 'INFORMATION_SCHEMA')"
      " AND database NOT LIKE 'shunt\\\\_stage\\\\_%' ORDER BY database, name",
      [&](Row row) {
        entries_.push_back(
            {{row.read_string(), row.read_string()}, row.read_string(), row.read_string()});
      });
  const Settings macros = read_macros(server);
  for (const Entry& entry : entries_) {
    if (entry.engine != "Distributed") continue;
    auto ddl = TableDdl::parse(entry.create_sql);
    std::string cluster_name = expand_macros(ddl.get_engine_argument(0), macros);
    distributed_tables_.push_back({entry.name,
                                   ddl,
                                   cluster_name,
                                   {ddl.get_engine_argument(1), ddl.get_engine_argument(2)},
                                   ddl.engine_arguments.size() > 3 ? ddl.engine_arguments[3] : ""});
  }
}

const DistributedTable& Catalog::find_distributed_table(const TableName& name) const {
  auto it = std::ranges::find(distributed_tables_, name, &DistributedTable::name);
  if (it != distributed_tables_.end()) return *it;
  auto distributed_it = std::ranges::find(distributed_tables_, name, &DistributedTable::local_name);
  if (distributed_it != distributed_tables_.end()) {
    throw PreconditionError("{} is a local table; specify the Distributed table over it, {}",
                            name.to_string(), distributed_it->name.to_string());
  }
  auto table_names = distributed_tables_ | std::views::transform(&DistributedTable::name) |
                     std::views::transform(&TableName::to_string) | std::ranges::to<std::vector>();
  std::string hint = format_suggestion(name.to_string(), table_names);
  table_names.resize(std::min<size_t>(table_names.size(), 10));
  if (hint.empty())
    hint =
        "; available tables: " + (table_names.empty() ? "none" : join_strings(table_names, ", "));
  throw PreconditionError("server {} has no Distributed table {}{}", server_.get_name(),
                          name.to_string(), hint);
}

bool Catalog::reads_from_table(const Entry& entry, const TableName& table) const {
  if (entry.engine == "Distributed") return find_distributed_table(entry.name).local_name == table;
  if (entry.engine != "Merge") return entry.create_sql.contains(table.table);
  auto merge_ddl = TableDdl::parse(entry.create_sql);
  if (merge_ddl.engine_arguments.size() != 2) return false;
  auto database_tokens = tokenize_sql(merge_ddl.engine_arguments[0]);
  std::string database_condition =
      database_tokens.front().is_keyword("REGEXP")
          ? std::format("match({}, {})", quote_literal(table.database),
                        database_tokens.back().get_value())
          : std::to_string(static_cast<int>(merge_ddl.get_engine_argument(0) == table.database));
  return server_.query_uint64(std::format("SELECT {} AND match({}, {})", database_condition,
                                          quote_literal(table.table),
                                          quote_literal(merge_ddl.get_engine_argument(1)))) != 0;
}

std::vector<Catalog::Entry> Catalog::find_reader_tables(const TableName& table) const {
  std::vector<Entry> reader_entries;
  std::set<TableName> visited_tables = {table};
  for (std::vector<TableName> pending_tables = {table}; !pending_tables.empty();) {
    TableName current_table = pending_tables.back();
    pending_tables.pop_back();
    for (const Entry& entry : entries_) {
      if (visited_tables.contains(entry.name) || !reads_from_table(entry, current_table)) continue;
      visited_tables.insert(entry.name);
      pending_tables.push_back(entry.name);
      reader_entries.push_back(entry);
      reader_entries.back().is_direct_reader = current_table == table;
    }
  }
  return reader_entries;
}

}  // namespace shunt::clickhouse
