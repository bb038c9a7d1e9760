#include "router/planner/merge.h"

#include <algorithm>
#include <format>

#include "base/strings.h"
#include "router/analyzer/reach.h"
#include "router/planner/grouped.h"
#include "router/planner/ordered.h"

namespace shunt::router {
namespace {

using mysql::Expr;
using mysql::Select;

constexpr size_t kMostTerms = 10'000;

bool is_star(const Expr& item) { return item.kind == Expr::Kind::kStar; }

// SQL computes such an aggregate in the outer query, of which a shard has only a part.
bool aggregates_outer_rows(const Select& inner, const sharding::Catalog& catalog) {
  auto is_column = [](const Expr& expr) { return expr.kind == Expr::Kind::kColumn; };
  auto is_own = [&](const Expr& column) {
    return is_column(column) && std::ranges::any_of(inner.tables, [&](auto& ref) {
             if (!column.qualifier.table.empty()) return ref.matches_qualifier(column.qualifier);
             const sharding::MappedTable* table = catalog.find_table(ref.name);
             return table == nullptr || table->find_column(column.name) != nullptr;
           });
  };
  bool found = false;
  mysql::Visitor{.on_expr = [&](const Expr& expr, int depth) {
    found |= depth == 0 && expr.is_aggregate() && contains_expression(expr, is_column) &&
             !contains_expression(expr, is_own);
  }}.visit_tree(inner);
  return found;
}

void refuse_unmergeable(const Scatter& scatter) {
  const Select& query = scatter.statement.row_source;
  auto refuse = [](std::string_view what) {
    throw PreconditionError("{} across shards; give one shard's key", what);
  };
  size_t terms = 0;
  const mysql::Visitor counter{.on_expr = [&](const Expr&, int) { ++terms; }};
  for (const auto* list : {&query.items, &query.group_by, &query.order_by}) {
    for (const Expr& each : *list) counter.visit_tree(each);
  }
  if (query.having) counter.visit_tree(*query.having);
  if (terms > kMostTerms)
    refuse(std::format("a query may have {} terms outside FROM and WHERE", kMostTerms));
  if (query.has_rollup) refuse("WITH ROLLUP does not work");
  if (query.has_calc_found_rows) refuse("SQL_CALC_FOUND_ROWS does not work");
  if (has_window(query)) refuse("window functions do not work");
  const auto filters = query.where ? get_conjuncts(*query.where) : std::vector<const Expr*>();
  mysql::Visitor{.on_expr = [&](const Expr& expr, int) {
    const bool boolean = expr.kind == Expr::Kind::kCall && expr.name == "match boolean";
    if (expr.is_call_to("match") || (boolean && !std::ranges::contains(filters, &expr))) {
      throw PreconditionError(
          "each shard ranks full text by its own rows, so across shards MATCH works only as "
          "a filter IN BOOLEAN MODE");
    }
    if (expr.is_call_to("rand") && !expr.operands.empty()) refuse("RAND with a seed does not work");
    if (expr.subquery && aggregates_outer_rows(*expr.subquery, scatter.catalog)) {
      refuse("a subquery cannot aggregate the outer query's rows");
    }
  }}.visit_tree(query);
}

// Whether no group, and no set of equal rows, has rows on two shards.
bool groups_stay_on_shards(const Outputs& outputs) {
  const Select& query = outputs.query();
  auto is_key = [&](const Expr* expr) { return outputs.is_key(*expr); };
  if (query.is_distinct) {
    // Columns that are added for the order would make equal rows differ.
    return query.group_by.empty() && !aggregates(query) && query.order_by.empty() &&
           std::ranges::any_of(query.items, [&](const Expr& item) { return is_key(&item); });
  }
  if (query.group_by.empty()) return !aggregates(query);
  const std::vector<const Expr*> groups = outputs.groups();
  return std::ranges::any_of(groups, is_key) && std::ranges::all_of(groups, [](const Expr* expr) {
           return expr->kind == Expr::Kind::kColumn;
         });
}

}  // namespace

std::unique_ptr<Merge> plan_merge(const Scatter& scatter, BackendConnection& link) {
  refuse_unmergeable(scatter);
  const Outputs outputs(scatter);
  return groups_stay_on_shards(outputs) ? plan_ordered(outputs, link) : plan_grouped(outputs, link);
}

bool wants_columns(const Select& query) {
  auto is_position = [](const Expr& key) {
    return key.strip_parentheses().kind == Expr::Kind::kLiteral;
  };
  return std::ranges::any_of(query.items, is_star) &&
         (query.is_distinct || !query.group_by.empty() || aggregates(query) ||
          std::ranges::any_of(query.order_by, is_position) ||
          (query.tables.size() > 1 && !query.order_by.empty()));
}

std::string with_columns(const mysql::Statement& statement, std::span<const Field> fields) {
  const auto& items = statement.row_source.items;
  const auto first = std::ranges::find_if(items, is_star);
  const auto end = std::find_if_not(first, items.end(), is_star);
  if (std::any_of(end, items.end(), is_star)) {
    throw PreconditionError("across shards, put the stars of this query next to each other");
  }
  const size_t before = first - items.begin();
  const auto starred = fields.subspan(before, fields.size() - before - (items.end() - end));
  const std::string columns = join_strings(starred, ", ", [](const Field& field) {
    return mysql::TableName{field.table, field.name}.to_sql();
  });
  return mysql::apply_edits(statement.text, {0, statement.text.size()},
                            {{{first->span.begin, (end - 1)->span.end}, " " + columns + " "}});
}

std::vector<Field> describe(BackendConnection& link, std::string_view sql) {
  PreparedStatementInfo prepared = link.prepare_statement(sql);
  link.close_statement(prepared.id);
  return std::move(prepared.fields);
}

}  // namespace shunt::router
