#include "router/analyzer/strays.h"

#include <format>

#include "base/strings.h"

namespace shunt::router {
namespace {

// One text serves all shards. Empty if the table has no strays.
std::string only_owned(const mysql::TableRef& ref, const sharding::MappedTable* table,
                       const sharding::TableShards& strays) {
  const auto shards = table != nullptr ? strays.find(table->name) : strays.end();
  if (shards == strays.end() || table->rule == nullptr) return "";
  const std::string key =
      ref.get_qualifier().to_sql() + "." + mysql::quote_identifier(table->key.name);
  return join_strings(shards->second, " AND ", [&](sharding::ShardId shard) {
    return std::format("({} <> {} OR {})", sharding::kShardVariable, shard,
                       table->rule->placement.build_owned_predicate(shard, key));
  });
}

void add_condition(const mysql::Select& query, const std::string& condition,
                   std::vector<mysql::TextEdit>& splices) {
  if (condition.empty()) return;
  if (const auto& where = query.where)
    splices.push_back({{where->span.begin, where->span.begin}, "("});
  splices.push_back(
      {{query.where_end, query.where_end}, (query.where ? ") AND " : " WHERE ") + condition + " "});
}

}  // namespace

// Every other table is joined to the anchor by the key.
std::vector<mysql::TextEdit> without_strays(const Route& route,
                                            const sharding::TableShards& strays) {
  std::vector<mysql::TextEdit> splices;
  if (const auto& anchor = route.anchor) {
    add_condition(*anchor->query, only_owned(*anchor->ref, anchor->table, strays), splices);
  }
  return splices;
}

std::vector<mysql::TextEdit> without_strays(const mysql::Statement* local,
                                            std::span<const mysql::Token> tokens,
                                            const sharding::Catalog& catalog,
                                            const sharding::TableShards& strays) {
  auto refuse = [] {
    throw PreconditionError(
        "rows are being moved, and this LOCAL SELECT could show some that are another shard's; it "
        "works now only without views and outer joins");
  };
  std::vector<mysql::TextEdit> splices;
  if (strays.empty() || !mentions_the_map(tokens, catalog)) return splices;
  if (local == nullptr) {
    refuse();
    return splices;
  }
  mysql::Visitor{.on_select = [&](const mysql::Select& query, int) {
    std::vector<std::string> conditions;
    for (const mysql::TableRef& ref : query.tables) {
      const std::string condition = only_owned(ref, catalog.find_table(ref.name), strays);
      if (catalog.is_opaque_view(ref.name) || (ref.is_nullable && !condition.empty())) refuse();
      if (!condition.empty()) conditions.push_back(condition);
    }
    add_condition(query, join_strings(conditions, " AND "), splices);
  }}.visit_tree(*local);
  return splices;
}

}  // namespace shunt::router
