#include "mysql/sql/syntax.h"

#include "base/strings.h"

namespace shunt::mysql {
namespace {

// Returns a visitor that sets `has_match` when it visits an expression that satisfies `predicate`.
Visitor make_matching_visitor(const ExprPredicate& predicate, bool& has_match) {
  return {.on_expr = [&](const Expr& expr, int) { has_match |= predicate(expr); }};
}

}  // namespace

bool Expr::is_call_to(std::string_view function_names) const {
  return kind == Kind::kCall && is_in_word_list(name, function_names);
}

bool Expr::is_aggregate() const {
  return is_call_to(
      "avg bit_and bit_or bit_xor count group_concat json_arrayagg json_objectagg max min std "
      "stddev stddev_pop stddev_samp sum var_pop var_samp variance st_collect "
      "approx_count_distinct approx_percentile");
}

const Expr& Expr::strip_parentheses() const {
  return is_operator("()") && operands.size() == 1 ? operands.front().strip_parentheses() : *this;
}

std::vector<const Expr*> get_conjuncts(const Expr& condition) {
  if (!condition.strip_parentheses().is_operator("and")) return {&condition.strip_parentheses()};
  std::vector<const Expr*> conjuncts;
  for (const Expr& operand : condition.strip_parentheses().operands) {
    conjuncts.append_range(get_conjuncts(operand));
  }
  return conjuncts;
}

bool TableRef::matches_qualifier(const TableName& qualifier) const {
  const TableName own_qualifier = get_qualifier();
  return is_same_identifier(own_qualifier.table, qualifier.table) &&
         (own_qualifier.database.empty() || qualifier.database.empty() ||
          own_qualifier.equals_ignoring_case(qualifier));
}

void Visitor::visit_tree(const Expr& node, int depth) const {
  on_expr(node, depth);
  for (const Expr& operand : node.operands) visit_tree(operand, depth);
  if (node.subquery) visit_tree(*node.subquery, depth + 1);
}

void Visitor::visit_tree(const Select& node, int depth) const {
  on_select(node, depth);
  for (const auto* expressions :
       {&node.items, &node.join_conditions, &node.group_by, &node.order_by}) {
    for (const Expr& expression : *expressions) visit_tree(expression, depth);
  }
  for (const auto* clause : {&node.where, &node.having}) {
    if (*clause) visit_tree(**clause, depth);
  }
  for (const TableRef& table : node.tables) {
    if (table.derived_table) visit_tree(*table.derived_table, depth + 1);
  }
  for (const Select& nested_select : node.set_operands) visit_tree(nested_select, depth);
  for (const Select& nested_select : node.common_tables) visit_tree(nested_select, depth + 1);
}

void Visitor::visit_tree(const Statement& statement) const {
  visit_tree(statement.row_source);
  for (const Assignment& assignment : statement.assignments) visit_tree(assignment.value);
  for (const auto& row : statement.values) {
    for (const Expr& value : row) visit_tree(value);
  }
  for (const Expr& item : statement.returning) visit_tree(item);
}

bool contains_expression(const Expr& node, const ExprPredicate& predicate) {
  bool has_match = false;
  make_matching_visitor(predicate, has_match).visit_tree(node);
  return has_match;
}

bool contains_expression(const Select& node, const ExprPredicate& predicate) {
  bool has_match = false;
  make_matching_visitor(predicate, has_match).visit_tree(node);
  return has_match;
}

bool contains_expression(const Statement& node, const ExprPredicate& predicate) {
  bool has_match = false;
  make_matching_visitor(predicate, has_match).visit_tree(node);
  return has_match;
}

std::string apply_edits(std::string_view text, Span range, std::vector<TextEdit> edits) {
  std::ranges::stable_sort(edits, {}, [](const TextEdit& edit) { return edit.span.begin; });
  std::string result;
  for (const TextEdit& edit : edits) {
    result.append(Span{range.begin, edit.span.begin}.get_text(text)).append(edit.replacement);
    range.begin = edit.span.end;
  }
  return result.append(range.get_text(text));
}

}  // namespace shunt::mysql
