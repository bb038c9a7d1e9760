#include "router/planner/outputs.h"

#include <algorithm>
#include <format>

#include "base/strings.h"

namespace shunt::router {

using mysql::Expr;
using mysql::is_same_identifier;

bool is_constant(const Expr& expr) {
  return !contains_expression(expr, [](const Expr& part) {
    return part.kind == Expr::Kind::kColumn || part.subquery || part.is_aggregate() ||
           part.is_call_to(mysql::kVolatileFunctions);
  });
}

const Expr* Outputs::item_named(const Expr& name) const {
  if (name.kind != Expr::Kind::kColumn || !name.qualifier.table.empty()) return nullptr;
  const Expr* found = nullptr;
  for (size_t i = 0; i < query().items.size(); ++i) {
    const Expr& item = query().items[i].strip_parentheses();
    const std::string& alias = query().aliases[i];
    const bool plain = alias.empty() && item.kind == Expr::Kind::kColumn;
    if (!is_same_identifier(plain ? item.name : alias, name.name)) continue;
    if (found != nullptr && text(found->span) != text(item.span)) {
      throw PreconditionError("two columns of the result are named {}; rename one", name.name);
    }
    found = &item;
  }
  return found;
}

const Expr* Outputs::item_at(const Expr& position) const {
  if (position.is_operator("unary +"))
    return item_at(position.operands.front().strip_parentheses());
  const std::string digits = position.kind == Expr::Kind::kLiteral ? text(position.span) : "-";
  if (digits.find_first_not_of("0123456789") != std::string::npos) return nullptr;
  const uint64_t place = count(position);
  if (place == 0 || place > query().items.size()) {
    throw SqlError(1054, "42S22", std::format("Unknown column '{}'", digits));
  }
  return &query().items[place - 1].strip_parentheses();
}

bool Outputs::is_table_column(const std::string& name) const {
  bool unknown = false;
  for (const mysql::TableRef& ref : query().tables) {
    const sharding::MappedTable* table = scatter_.catalog.find_table(ref.name);
    if (table != nullptr && table->find_column(name) != nullptr) return true;
    unknown |= table == nullptr;
  }
  if (!unknown) return false;
  throw PreconditionError("{} may be an alias or a derived table's column; write its expression",
                          name);
}

const Expr* Outputs::aliased(const Expr& name, Place place) const {
  const Expr* item = place == Place::kItem ? nullptr : item_named(name);
  if (item == nullptr) return nullptr;
  if (item->kind == Expr::Kind::kColumn && is_same_identifier(item->name, name.name)) return item;
  if (place == Place::kHaving) {
    auto is_it = [&](const Expr& group) {
      return group.kind == Expr::Kind::kColumn && is_same_identifier(group.name, name.name);
    };
    if (std::ranges::none_of(query().group_by, is_it)) return item;
  }
  return is_table_column(name.name) ? nullptr : item;
}

std::string Outputs::sql(const Expr& expr, Place place) const {
  if (const Expr* item = aliased(expr, place)) return "(" + text(item->span) + ")";
  if (place == Place::kItem) return text(expr.span);
  std::vector<mysql::TextEdit> parts;
  for (const Expr& operand : expr.operands) {
    parts.push_back({operand.span, sql(operand, expr.is_aggregate() ? Place::kExpression : place)});
  }
  return apply_edits(scatter_.statement.text, expr.span, parts);
}

std::vector<const Expr*> Outputs::groups() const {
  std::vector<const Expr*> all;
  for (const Expr& each : query().group_by) {
    const Expr* item = item_at(each.strip_parentheses());
    if (item == nullptr) item = aliased(each.strip_parentheses(), Place::kExpression);
    if (item == nullptr && contains_expression(each, [&](const Expr& part) {
          const Expr* meant = aliased(part, Place::kExpression);
          return meant != nullptr && text(meant->span) != text(part.span);
        })) {
      throw PreconditionError(
          "across shards, GROUP BY takes an alias only by itself; write its expression");
    }
    all.push_back(item != nullptr ? item : &each.strip_parentheses());
  }
  return all;
}

std::vector<Outputs::Term> Outputs::order() const {
  std::vector<Term> terms;
  for (const Expr& each : query().order_by) {
    const Expr* item = item_at(each.strip_parentheses());
    if (item == nullptr) item = item_named(each.strip_parentheses());
    if (item != nullptr && contains_expression(*item, [](auto& part) {
          return part.is_call_to(mysql::kVolatileFunctions);
        })) {
      throw PreconditionError(
          "across shards, rows cannot be ordered by an item that changes with each call");
    }
    terms.push_back(item != nullptr
                        ? Term{item, Place::kItem, each.is_descending}
                        : Term{&each.strip_parentheses(), Place::kExpression, each.is_descending});
  }
  if (terms.empty() && scatter_.catalog.server_release.is_mariadb) {
    for (const Expr* group : groups()) {
      terms.push_back({group, Place::kItem, query().group_by[terms.size()].is_descending});
    }
  }
  std::erase_if(terms, [](const Term& term) { return is_constant(*term.expr); });
  return terms;
}

bool Outputs::is_key(const Expr& expr) const {
  return std::ranges::contains(scatter_.route.key_columns, &expr.strip_parentheses());
}

const mysql::Column* Outputs::column(const Expr& expr) const {
  if (expr.kind != Expr::Kind::kColumn || query().tables.size() != 1) return nullptr;
  const sharding::MappedTable* table = scatter_.catalog.find_table(query().tables.front().name);
  return table == nullptr ? nullptr : table->find_column(expr.name);
}

std::string Outputs::source(bool with_rows) const {
  const std::string from = " FROM " + text(query().from_span);
  if (!with_rows) return from + " WHERE FALSE";
  return query().where ? from + " WHERE " + text(query().where->span) : from;
}

uint64_t Outputs::count(const Expr& number) const { return row_count(text(number.span)); }

uint64_t Outputs::offset() const { return query().offset ? count(*query().offset) : 0; }

uint64_t Outputs::limit() const {
  return query().limit ? count(*query().limit) : scatter_.select_limit;
}

std::string Outputs::shard_limit() const {
  return std::format(" LIMIT {} ", limit() + std::min(offset(), ~limit()));
}

}  // namespace shunt::router
