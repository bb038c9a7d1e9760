#include "router/planner/partials.h"

#include <algorithm>
#include <format>

#include "base/strings.h"
#include "router/analyzer/reach.h"

namespace shunt::router {
namespace {

using mysql::Expr;

constexpr size_t kMostParts = 1000;

bool divides(const Expr& expr) {
  return contains_expression(expr, [](const Expr& part) { return part.is_operator("/"); });
}

}  // namespace

Partials::Partials(const Outputs& outputs, BackendConnection& link)
    : outputs_(outputs),
      only_distinct_(outputs.query().group_by.empty() && !aggregates(outputs.query())),
      strict_(outputs.scatter().sql_mode.contains("ONLY_FULL_GROUP_BY")) {
  compose();
  // If the shards split a group, one key can be in several of its partial rows.
  if (std::ranges::any_of(parts_,
                          [&](auto& each) { return each.role != Role::kGroup && splits(each); })) {
    counts_keys_apart_ = false;
    parts_.clear();
    compose();
  }
  const std::vector<Sample> samples = probe(link, inner_sql(false), parts_.size());
  std::vector<std::string> sent;
  for (size_t i = 0; i < parts_.size(); ++i) {
    carry(parts_[i], samples[i]);
    sent.push_back(filled(carriers_.back().sent, probed_name(i)));
  }
  compose();
  shard_sql_ = std::format("SELECT {} FROM ({}) partial LIMIT {}", join_strings(sent, ", "),
                           inner_sql(true), ~uint64_t{0});
}

void Partials::carry(Part& each, const Sample& sample) {
  Carrier& carrier = carriers_.emplace_back(Carrier::of(sample, each.is_column, each.sql));
  const FieldType type = sample.field.type;
  each.exact = each.sql;
  // A sum has more digits than its column would keep.
  if (each.function == "sum" && type == FieldType::kDouble) each.exact += " + 0e0";
  if (each.function == "sum" && type == FieldType::kDecimal && each.divides) {
    carrier.type = "DECIMAL(65, 30)";
    each.exact = std::format("CAST({} AS {})", each.sql, carrier.type);
  }
  // On its way through a temporary table a TIMESTAMP may become a local time.
  if (type != FieldType::kTimestamp) return;
  const std::string instant = std::exchange(carrier.sent, "{0}");
  each.exact = each.function.empty() ? filled(instant, each.sql)
                                     : each.function + "(" + filled(instant, each.argument) + ")";
}

void Partials::compose() {
  const mysql::Select& query = outputs_.query();
  fold_list_.clear();
  items_.clear();
  std::vector<const Expr*> groups = outputs_.groups();
  if (only_distinct_) {
    for (const Expr& item : query.items) groups.push_back(&item.strip_parentheses());
  }
  const std::string keys = join_strings(groups, ", ", [&](const Expr* each) {
    return input(part(*each, Place::kItem, Role::kGroup));
  });
  final_groups_ = keys.empty() ? "" : " GROUP BY " + keys;
  for (const Expr& item : query.items)
    items_.push_back(value(item.strip_parentheses(), Place::kItem, false));

  final_clauses_ = query.having ? " WHERE " + value(*query.having, Place::kHaving, true) : "";
  const std::string order = join_strings(outputs_.order(), ", ", [&](const Outputs::Term& term) {
    return rank(term) + (term.descending ? " DESC" : "");
  });
  if (!order.empty()) final_clauses_ += " ORDER BY " + order;
  final_clauses_ += std::format(" LIMIT {}, {}", outputs_.offset(), outputs_.limit());
  if (fold_list_.empty()) folded("COUNT(*)");
  folds_.clear();
  for (size_t i = 0; i < fold_list_.size(); ++i) {
    folds_ += std::format("{}{} AS f{}", i == 0 ? "" : ", ", fold_list_[i], i);
  }
}

size_t Partials::part(Part wanted) {
  const auto found = std::ranges::find(parts_, wanted.sql, &Part::sql);
  if (found != parts_.end()) {
    found->role = std::min(found->role, wanted.role);
    return found - parts_.begin();
  }
  if (parts_.size() == kMostParts)
    throw PreconditionError("the query has over {} expressions", kMostParts);
  parts_.push_back(std::move(wanted));
  return parts_.size() - 1;
}

size_t Partials::part(const Expr& expr, Place place, Role role) {
  if (const Expr* item = outputs_.aliased(expr.strip_parentheses(), place))
    return part(*item, Place::kItem, role);
  return part({outputs_.sql(expr.strip_parentheses(), place), role,
               expr.strip_parentheses().kind == Expr::Kind::kColumn});
}

Carrier Partials::carrier(size_t index) const {
  return carriers_.empty() ? Carrier() : carriers_[index];
}

std::string Partials::folded(const std::string& sql) {
  if (!std::ranges::contains(fold_list_, sql)) fold_list_.push_back(sql);
  return std::format("f{}", std::ranges::find(fold_list_, sql) - fold_list_.begin());
}

// In the strict mode all rows of a group agree. Otherwise the server takes every such value from
// one row, and so must the final step.
std::string Partials::picked(size_t index) {
  if (final_groups_.empty()) {
    throw PreconditionError("across shards, {} needs an aggregate around it, or a GROUP BY",
                            parts_[index].sql);
  }
  return folded(strict_ ? "MIN(" + input(index) + ")" : input(index));
}

bool Partials::has_aggregate(const Expr& expr, Place place) const {
  if (const Expr* item = outputs_.aliased(expr, place)) return has_aggregate(*item, Place::kItem);
  return expr.is_aggregate() || std::ranges::any_of(expr.operands, [&](const Expr& operand) {
           return has_aggregate(operand, place);
         });
}

// Whether the shards can compute it.
bool Partials::is_whole(const Expr& expr, Place place, bool nested) const {
  if (has_aggregate(expr, place)) return false;
  const auto known = std::ranges::find(parts_, outputs_.sql(expr, place), &Part::sql);
  if (known != parts_.end() && known->role == Role::kGroup) return true;
  // A quotient has more digits within an expression than as a column.
  const bool is_value = !expr.is_operator("unary interval") && !expr.is_operator("()");
  return is_value && !(nested && divides(expr) && !expr.subquery) &&
         contains_expression(
             expr, [](auto& each) { return each.kind == Expr::Kind::kColumn || each.subquery; });
}

std::string Partials::value(const Expr& expr, Place place, bool nested) {
  if (const Expr* item = outputs_.aliased(expr, place)) {
    return "(" + value(*item, Place::kItem, nested) + ")";
  }
  if (expr.is_aggregate()) return aggregate(expr, false);
  if (is_whole(expr, place, nested)) {
    const size_t index = part(expr, place, Role::kPlain);
    if (nested && !carrier(index).computes) {
      throw PreconditionError("across shards, CAST {} before it meets an aggregate",
                              parts_[index].sql);
    }
    return filled(carrier(index).shown, picked(index));
  }
  std::vector<mysql::TextEdit> operands;
  for (const Expr& operand : expr.operands) {
    if (operand.is_call_to("any all some") || (expr.is_operator("in") && operand.subquery)) {
      throw PreconditionError(
          "across shards, an aggregate cannot be compared with a subquery's rows");
    }
    // Its partial sums have all their digits, which only arithmetic and comparisons should see.
    if (expr.kind == Expr::Kind::kCall &&
        !expr.is_call_to("round floor ceil ceiling truncate abs coalesce ifnull") &&
        contains_expression(
            operand, [](auto& each) { return each.is_call_to("sum avg") && divides(each); })) {
      throw PreconditionError("across shards, {}() cannot take a sum of quotients; divide the sum",
                              expr.name);
    }
    operands.push_back({operand.span, " " + value(operand, place, true) + " "});
  }
  return apply_edits(outputs_.scatter().statement.text, expr.span, operands);
}

std::string Partials::rank(const Outputs::Term& term) {
  const Expr& expr = *term.expr;
  if (expr.is_call_to("min max")) return aggregate(expr, true);
  if (!is_whole(expr, term.place, false)) return value(expr, term.place, false);
  const size_t index = part(expr, term.place, Role::kPlain);
  if (!carrier(index).sorts && !outputs_.query().order_by.empty()) {
    throw PreconditionError("across shards, rows cannot be ordered by the type of {}",
                            parts_[index].sql);
  }
  return picked(index);
}

std::string Partials::aggregate(const Expr& call, bool ranked) {
  if (!call.is_call_to("count sum avg min max bit_and bit_or bit_xor")) {
    throw PreconditionError(
        "{}() does not work across shards, unless the rows are grouped by the sharding key",
        call.name);
  }
  // Equal keys are on one shard, so each can count or add its own.
  const bool disjoint = counts_keys_apart_ && std::ranges::any_of(call.operands, [&](auto& each) {
                          return outputs_.is_key(each);
                        });
  if (call.is_distinct && call.is_call_to("count sum avg") && !disjoint)
    return distinct_aggregate(call);

  const bool in_items = call.span.end <= outputs_.query().items_end;
  const std::string argument =
      (call.is_distinct && !call.is_call_to("min max") ? "DISTINCT " : "") +
      join_strings(call.operands, ", ", [&](const Expr& each) {
        return outputs_.sql(each, in_items ? Place::kItem : Place::kExpression);
      });
  auto on_shards = [&](const std::string& function) {
    return part({std::format("{}({})", function, argument.empty() ? "*" : argument),
                 Role::kAggregate, false, function, argument, divides(call)});
  };
  auto sum = [&] { return folded("SUM(" + input(on_shards("sum")) + ")"); };
  if (call.is_call_to("count avg")) {
    std::string count =
        folded(std::format("CAST(IFNULL(SUM({}), 0) AS SIGNED)", input(on_shards("count"))));
    return call.is_call_to("count") ? count : std::format("({} / NULLIF({}, 0))", sum(), count);
  }
  if (call.is_call_to("sum")) return sum();
  const size_t index = on_shards(call.name);
  if (!carrier(index).sorts) {
    throw PreconditionError("across shards, {}() does not work on the type of {}", call.name,
                            argument);
  }
  const std::string fold = folded(std::format("{}({})", call.name, input(index)));
  return ranked ? fold : filled(carrier(index).shown, fold);
}

std::string Partials::distinct_aggregate(const Expr& call) {
  const bool in_items = call.span.end <= outputs_.query().items_end;
  const std::string arguments = join_strings(call.operands, ", ", [&](const Expr& each) {
    const size_t index = part(each, in_items ? Place::kItem : Place::kExpression, Role::kArgument);
    if (call.is_call_to("count")) return input(index);
    if (!carrier(index).computes) {
      throw PreconditionError("across shards, CAST {} before it meets an aggregate",
                              parts_[index].sql);
    }
    return filled(carrier(index).shown, input(index));
  });
  return folded(std::format("{}(DISTINCT {})", call.name, arguments));
}

// Whether the shards group by it. The strict mode takes no other expression outside an aggregate.
bool Partials::splits(const Part& each) const {
  return each.role < Role::kPlain || (each.role == Role::kPlain && (strict_ || only_distinct_));
}

std::string Partials::inner_sql(bool with_rows) const {
  std::vector<std::string> items;
  std::vector<std::string> groups;
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Part& each = parts_[i];
    items.push_back((with_rows ? each.exact : each.sql) + " AS " + probed_name(i));
    if (splits(each)) groups.push_back(probed_name(i));
  }
  std::string sql = "SELECT " + join_strings(items, ", ") + outputs_.source(with_rows);
  if (!groups.empty()) sql += " GROUP BY " + join_strings(groups, ", ");

  // The first distinct rows of all are among the first of each shard.
  const mysql::Select& query = outputs_.query();
  const bool all_groups =
      std::ranges::count(parts_, Role::kGroup, &Part::role) == std::ssize(parts_);
  if (with_rows && only_distinct_ && query.has_limit && !query.having && all_groups) {
    const std::string order = join_strings(outputs_.order(), ", ", [&](const Outputs::Term& term) {
      const std::string key = outputs_.sql(*term.expr, term.place);
      const size_t index = std::ranges::find(parts_, key, &Part::sql) - parts_.begin();
      return (index < parts_.size() ? probed_name(index) : key) + (term.descending ? " DESC" : "");
    });
    sql += (order.empty() ? "" : " ORDER BY " + order) + outputs_.shard_limit();
  }
  return sql + " " + outputs_.text(query.locking_span);
}

// A partial value may have more decimals than the original shows.
std::string Partials::items(std::span<const Field> fields, RowEncoding encoding) const {
  std::vector<std::string> all;
  for (size_t i = 0; i < items_.size(); ++i) {
    const Field& field = fields[i];
    const bool fixed = (field.type == FieldType::kDouble || field.type == FieldType::kFloat) &&
                       field.decimals < Field::kNotFixedDecimals;
    std::string_view form = field.type == FieldType::kDecimal ? "ROUND({0}, {1})" : "{0}";
    if (fixed && encoding == RowEncoding::kText) {
      form = outputs_.scatter().catalog.server_release.is_mariadb
                 ? "ROUND({0}, {1})"
                 : "IF(ABS({0}) < 1e30, CONCAT(CAST(ROUND({0}, {1}) AS DECIMAL(65, {1}))), {0})";
    }
    all.push_back(std::vformat(form, std::make_format_args(items_[i], field.decimals)) +
                  std::format(" AS i{}", i));
  }
  return (outputs_.query().is_distinct && !only_distinct_ ? "DISTINCT " : "") +
         join_strings(all, ", ");
}

}  // namespace shunt::router
