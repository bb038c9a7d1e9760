#include "router/analyzer/reach.h"

#include <algorithm>
#include <format>

#include "base/strings.h"
#include "router/protocol/messages.h"
#include "sharding/metadata/shard_metadata.h"

namespace shunt::router {
namespace {

using mysql::Expr;
using mysql::Select;
using mysql::TableRef;

constexpr size_t kMostUses = 1000;

template <typename Each>
void for_each_expr(const Select& query, Each each) {
  for (const auto* list :
       {&query.items, &query.join_conditions, &query.group_by, &query.order_by}) {
    for (const Expr& expr : *list) each(expr);
  }
  for (const auto* clause : {&query.where, &query.having}) {
    if (*clause) each(**clause);
  }
}

template <typename Wanted>
bool has_own(const Select& query, Wanted wanted) {
  bool found = false;
  const mysql::Visitor visitor{
      .on_expr = [&](const Expr& expr, int depth) { found |= depth == 0 && wanted(expr); }};
  for_each_expr(query, [&](const Expr& expr) { visitor.visit_tree(expr); });
  return found;
}

}  // namespace

bool is_row_by_row(const Select& query) {
  return !query.has_limit && query.set_operands.empty() && query.group_by.empty() &&
         !aggregates(query) && !has_window(query);
}

bool aggregates(const Select& query) { return has_own(query, std::mem_fn(&Expr::is_aggregate)); }

bool has_window(const Select& query) {
  return has_own(query, [](const Expr& expr) {
    return expr.is_operator("over") || expr.is_call_to("rownum");
  });
}

// The keys that a condition lets through. Bounds are kept as long as ANDs may narrow them.
struct Reach::Limit {
  std::optional<sharding::ShardSet> shards;
  std::optional<sharding::Decimal> low;
  std::optional<sharding::Decimal> high;

  void narrow(const Limit& other) {
    if (shards && other.shards) *shards &= *other.shards;
    if (!shards) shards = other.shards;
    low = std::max(low, other.low);
    if (other.high) high = std::min(high.value_or(*other.high), *other.high);
  }

  sharding::ShardSet within(const Use& use) const {
    sharding::ShardSet result = use.shards;
    if (shards) result &= *shards;
    if (!low && !high) return result;
    const sharding::KeyColumn& key = use.table->key;
    result &= use.table->rule->placement.get_owners(
        std::max(low.value_or(key.min_value), key.min_value),
        std::min(high.value_or(key.max_value), key.max_value), key.step);
    return result;
  }
};

Reach::Reach(const mysql::Statement& statement, const sharding::Catalog& catalog, Keys& keys)
    : catalog_(catalog), keys_(keys) {
  read(statement.row_source, nullptr);
  const Scope scope{statement.row_source};
  for (const auto& each : statement.assignments) read_subqueries(each.value, scope);
  for (const Expr& each : statement.returning) read_subqueries(each, scope);
  for (const auto& row : statement.values) {
    for (const Expr& value : row) read_subqueries(value, scope);
  }
  spread_limits();
}

const sharding::MappedTable* Reach::look_up(const mysql::TableName& name) {
  const sharding::MappedTable* table = catalog_.find_table(name);
  tables_.push_back(table != nullptr ? table->name : name.table);
  if (table == nullptr) {
    if (catalog_.is_opaque_view(name)) {
      throw PreconditionError(
          "the view {} may read tables of the map, and would show one shard's rows; query "
          "the tables, or use LOCAL SELECT",
          name.to_string());
    }
    if (name.table.starts_with(sharding::kInternalPrefix))
      throw PreconditionError("{} is shunt's; use LOCAL SELECT", name.table);
    unsharded_ = name.to_string();
    return nullptr;
  }
  if (table->columns.empty()) {
    throw SqlError(1146, "42S02", std::format("Table '{}' doesn't exist", name.to_string()));
  }
  if (!table->routing_error.empty())
    throw PreconditionError("{}: {}", table->name, table->routing_error);
  if (!name.database.empty() && !catalog_.has_single_database_name()) {
    throw PreconditionError("the shards' databases have different names, so write {} without one",
                            name.table);
  }
  return table;
}

void Reach::read(const Select& query, const Scope* outer) {
  for (const TableRef& ref : query.tables) {
    if (ref.derived_table) read(*ref.derived_table, nullptr);
    const sharding::MappedTable* table = ref.name.table.empty() ? nullptr : look_up(ref.name);
    if (table == nullptr || table->rule == nullptr) continue;
    if (uses_.size() == kMostUses)
      throw PreconditionError("sharded tables are named over {} times", kMostUses);
    places_[&ref] = uses_.size();
    uses_.push_back({&ref, table, &query, table->owners});
  }
  for (const Select& other : query.common_tables) read(other, nullptr);
  for (const Select& other : query.set_operands) read(other, outer);
  const Scope scope{query, outer};
  for_each_expr(query, [&](const Expr& expr) { read_subqueries(expr, scope); });
  if (query.where) restrict(*query.where, scope, 0, query.tables.size());
  for (size_t i = 0; i < query.joins.size(); ++i) {
    using Side = mysql::Join::Type;
    const mysql::Join& join = query.joins[i];
    if (join.joins_by_column_name) {
      tie_by_name(query.join_conditions[i], query, join);
      continue;
    }
    // An outer join keeps all rows of one side, whatever its condition says.
    restrict(query.join_conditions[i], scope,
             join.type == Side::kLeft ? join.right_begin : join.left_begin,
             join.type == Side::kRight ? join.right_begin : join.right_end);
  }
}

void Reach::read_subqueries(const Expr& expr, const Scope& scope) {
  if (expr.subquery) read(*expr.subquery, &scope);
  for (const Expr& operand : expr.operands) read_subqueries(operand, scope);
}

void Reach::restrict(const Expr& condition, const Scope& scope, size_t first, size_t end) {
  const auto refs = std::span(scope.query.tables).subspan(first, end - first);
  for (Use& use : uses_) {
    if (std::ranges::none_of(refs, [&](auto& ref) { return &ref == use.ref; })) continue;
    use.shards = limit(condition, scope, use).within(use);
    if (uses_.size() == 1) return;
    for (const Expr* test : get_conjuncts(condition)) {
      if (!test->is_operator("=") && !test->is_operator("in")) continue;
      const Use* left = resolve(test->operands[0], scope);
      const Expr& right = test->operands[1];
      if (test->is_operator("=")) {
        if (left == &use) tie(resolve(right, scope), &use);
        if (resolve(right, scope) == &use) tie(left, &use);
      } else if (left == &use && right.subquery && is_row_by_row(*right.subquery)) {
        tie(left, resolve(right.subquery->items.front(), {*right.subquery}));
      }
    }
  }
}

void Reach::tie_by_name(const Expr& column, const Select& query, const mysql::Join& join) {
  // The column of a side that has just one table with it, which is then what the name means.
  auto keyed = [&](size_t first, size_t end) -> const Use* {
    const Use* found = nullptr;
    for (size_t i = first; i < end; ++i) {
      const sharding::MappedTable* table = catalog_.find_table(query.tables[i].name);
      if (table != nullptr && table->find_column(column.name) == nullptr) continue;
      const Use* use = use_of(query.tables[i]);
      if (use == nullptr || !mysql::is_same_identifier(use->table->key.name, column.name))
        return nullptr;
      if (found == nullptr || (found->ref->is_nullable && !use->ref->is_nullable)) found = use;
    }
    return found != nullptr && found->ref->is_nullable && end - first > 1 ? nullptr : found;
  };
  if (column.kind != Expr::Kind::kColumn) return;
  const Use* left = keyed(join.left_begin, join.right_begin);
  const Use* right = keyed(join.right_begin, join.right_end);
  if (join.type != mysql::Join::Type::kRight) tie(left, right);
  if (join.type != mysql::Join::Type::kLeft) tie(right, left);
}

Reach::Limit Reach::limit(const Expr& condition, const Scope& scope, const Use& use) {
  const Expr& test = condition.strip_parentheses();
  Limit result;
  if (test.is_operator("and")) {
    for (const Expr& operand : test.operands) result.narrow(limit(operand, scope, use));
  } else if (test.is_operator("or")) {
    result.shards.emplace();
    for (const Expr& operand : test.operands) {
      *result.shards |= limit(operand, scope, use).within(use);
      if (result.shards == use.shards) break;
    }
  } else if (test.kind == Expr::Kind::kOperator &&
             is_in_word_list(test.name, "= <=> < <= > >= in between is")) {
    result = compared(test, scope, use);
  }
  return result;
}

Reach::Limit Reach::compared(const Expr& test, const Scope& scope, const Use& use) {
  const sharding::MappedTable& table = *use.table;
  const bool flipped = resolve(test.operands[0], scope) != &use;
  if (flipped &&
      (is_in_word_list(test.name, "in between is") || resolve(test.operands[1], scope) != &use)) {
    return {};
  }
  std::span values =
      flipped ? std::span(test.operands).first(1) : std::span(test.operands).subspan(1);
  if (test.is_operator("is") || (test.is_operator("<=>") && keys_.is_null(values[0]))) {
    // An outer join makes NULLs of its own, for rows that it does not find.
    if (!keys_.is_null(values[0]) || use.ref->is_nullable) return {};
    return {sharding::ShardSet(table.rule->placement.default_shard)};
  }
  if (test.is_operator("in")) {
    if (!values[0].is_operator("()")) return {};
    values = values[0].operands;
  }
  if (is_in_word_list(test.name, "= <=> in")) return {keys_.matching(table, values)};

  const auto ends = table.key.is_exact_numeric() ? keys_.numbers(table.key, values) : std::nullopt;
  if (!ends) return {};
  if (ends->size() < values.size()) return {sharding::ShardSet()};
  if (test.is_operator("between")) return {std::nullopt, ends->front(), ends->back()};
  const sharding::Decimal gap =
      test.name.ends_with('=') ? sharding::Decimal()
                               : sharding::Decimal::from_power_of_ten(-sharding::Decimal::kScale);
  if (test.name.starts_with('>') != flipped) return {.low = ends->front() + gap};
  return {.high = ends->front() - gap};
}

const Reach::Use* Reach::use_of(const TableRef& ref) const {
  const auto found = places_.find(&ref);
  return found == places_.end() ? nullptr : &uses_[found->second];
}

const Reach::Use* Reach::resolve(const Expr& expr, const Scope& scope) const {
  const Expr& column = expr.strip_parentheses();
  if (column.kind != Expr::Kind::kColumn) return nullptr;
  const bool qualified = !column.qualifier.table.empty();
  const bool merges_names =
      std::ranges::any_of(scope.query.joins, &mysql::Join::joins_by_column_name);
  std::vector<const Use*> found;
  bool shadowed = false;
  for (const TableRef& ref : scope.query.tables) {
    if (qualified && !ref.matches_qualifier(column.qualifier)) continue;
    shadowed = true;
    const Use* use = use_of(ref);
    if (use == nullptr || !mysql::is_same_identifier(use->table->key.name, column.name)) continue;
    if (qualified ? ref.get_qualifier().table == column.qualifier.table &&
                        catalog_.is_sharded_database(column.qualifier.database)
                  : !(merges_names && ref.is_nullable)) {
      found.push_back(use);
    }
  }
  if (qualified && !shadowed && scope.outer != nullptr) return resolve(column, *scope.outer);
  // Two with that name are one column only if USING has made them so.
  const bool merged =
      merges_names && std::ranges::all_of(scope.query.joins, &mysql::Join::joins_by_column_name);
  return found.size() == 1 || (merged && !found.empty()) ? found.front() : nullptr;
}

const Reach::Use* Reach::key_of(const Expr& column, const Select& query) const {
  return resolve(column, {query});
}

void Reach::tie(const Use* from, const Use* to) {
  if (from == nullptr || to == nullptr ||
      from->table->colocation_group != to->table->colocation_group)
    return;
  ties_.emplace(from - uses_.data(), to - uses_.data());
}

void Reach::spread_limits() {
  for (bool narrowed = true; std::exchange(narrowed, false);) {
    for (auto [from, to] : ties_) {
      const sharding::ShardSet before = uses_[to].shards;
      uses_[to].shards &= uses_[from].shards;
      narrowed |= uses_[to].shards != before;
    }
  }
}

sharding::ShardSet Reach::shards() const {
  sharding::ShardSet all;
  for (const Use& use : uses_) all |= use.shards;
  return all;
}

const Reach::Use* Reach::anchor(const Select& query) const {
  for (const TableRef& ref : query.tables) {
    if (ref.is_nullable) continue;
    if (ref.derived_table && is_row_by_row(*ref.derived_table) && !ref.derived_table->is_distinct) {
      if (const Use* inner = anchor(*ref.derived_table)) return inner;
    }
    const Use* use = use_of(ref);
    if (use == nullptr) continue;
    std::vector<size_t> tied{static_cast<size_t>(use - uses_.data())};
    for (size_t next = 0; next < tied.size(); ++next) {
      for (auto tie = ties_.lower_bound({tied[next], 0});
           tie != ties_.end() && tie->first == tied[next]; ++tie) {
        if (!std::ranges::contains(tied, tie->second)) tied.push_back(tie->second);
      }
    }
    if (tied.size() == uses_.size()) return use;
  }
  return nullptr;
}

}  // namespace shunt::router
