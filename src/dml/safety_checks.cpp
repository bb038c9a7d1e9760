#include "dml/safety_checks.h"

#include <algorithm>

#include "base/strings.h"

namespace shunt::dml {
namespace {

using namespace mysql;
using ExpressionKind = Expr::Kind;

constexpr std::string_view kSessionFunctions =
    "connection_id found_rows get_lock last_insert_id lastval release_all_locks release_lock "
    "row_count rownum setval";
constexpr std::string_view kClockFunctions =
    "curdate current_date current_time current_timestamp curtime localtime localtimestamp now "
    "utc_date utc_time utc_timestamp";

// DEFAULT(column) counts as volatile, because the column's default may call a volatile function.
bool is_volatile(const Expr& expression) {
  return expression.is_call_to(kVolatileFunctions) || expression.is_call_to("default");
}

void check_expression(const Expr& expression, int subquery_depth) {
  if (expression.kind == ExpressionKind::kVariable) {
    throw PreconditionError(
        "variable {} is not shared between the sessions that run the chunks; replace it with a "
        "literal",
        expression.name);
  }
  if (expression.is_call_to(kSessionFunctions) ||
      (expression.is_call_to("rand") && !expression.operands.empty())) {
    throw PreconditionError(
        "{}() depends on session or statement state, which is reset for each chunk; remove the "
        "call",
        expression.name);
  }
  if (subquery_depth == 0 && (expression.is_aggregate() || expression.is_operator("over"))) {
    throw PreconditionError(
        "an aggregate or window function would be evaluated over only one chunk's rows; store the "
        "query result in a table first");
  }
  if (subquery_depth > 0 && is_volatile(expression)) {
    throw PreconditionError(
        "{}() in a subquery would return a different result for each chunk; store the subquery "
        "result in a table first",
        expression.name);
  }
}

bool assigns_column(const StatementInfo& statement_info, const Column& column) {
  return std::ranges::any_of(statement_info.statement.assignments,
                             [&](const Assignment& assignment) {
                               return is_same_identifier(assignment.column.name, column.name);
                             });
}

// Throws PreconditionError if an assignment reads a column that an earlier assignment sets, in a
// statement with a join or a subquery (which MySQL converts to a join). The query plan then
// determines whether the old or the new value is read.
void check_assignments(const StatementInfo& statement_info) {
  const Select& row_source = statement_info.statement.row_source;
  auto is_subquery = [](const Expr& expression) {
    return expression.kind == ExpressionKind::kSubquery;
  };
  if (statement_info.is_insert() ||
      (row_source.tables.size() == 1 && !contains_expression(row_source, is_subquery)))
    return;
  std::vector<std::string> assigned_columns;
  auto check_column_read = [&](const Expr& expression, int) {
    const bool is_in_chunked_table =
        expression.qualifier.table.empty() ||
        statement_info.get_chunked_table_ref().matches_qualifier(expression.qualifier);
    auto matches_column_name = [&](const std::string& name) {
      return is_same_identifier(name, expression.name);
    };
    if (expression.kind != ExpressionKind::kColumn || !is_in_chunked_table ||
        std::ranges::none_of(assigned_columns, matches_column_name))
      return;
    throw PreconditionError(
        "with a join or subquery, the query plan determines whether column {0} is read before or "
        "after its assignment; assign {0} last",
        expression.name);
  };
  for (const Assignment& assignment : statement_info.statement.assignments) {
    Visitor{.on_expr = check_column_read}.visit_tree(assignment.value);
    assigned_columns.push_back(assignment.column.name);
  }
}

// Returns the non-nullable source column that an INSERT copies unchanged into `target_column`, or
// nullptr if there is none.
const Column* find_source_column(const StatementInfo& statement_info, const Column& target_column) {
  std::vector<std::string> selected_columns;
  for (const Expr& select_item : statement_info.statement.row_source.items) {
    auto column_names =
        select_item.kind == ExpressionKind::kStar
            ? get_visible_column_names(statement_info.chunked_table.columns)
            : std::vector{select_item.kind == ExpressionKind::kColumn ? select_item.name : ""};
    selected_columns.append_range(column_names);
  }
  const auto& explicit_columns = statement_info.statement.columns;
  const auto insert_columns = explicit_columns.empty()
                                  ? get_visible_column_names(statement_info.target_table.columns)
                                  : explicit_columns;
  for (size_t i = 0; i < std::min(selected_columns.size(), insert_columns.size()); ++i) {
    const Column* source_column =
        is_same_identifier(insert_columns[i], target_column.name)
            ? statement_info.chunked_table.find_column(selected_columns[i])
            : nullptr;
    if (source_column != nullptr && source_column->has_same_type(target_column) &&
        !source_column->is_nullable)
      return source_column;
  }
  return nullptr;
}

// Returns whether two source rows of an INSERT can have the same key in `index`, a unique index of
// the target table.
bool may_collide_in_index(const StatementInfo& statement_info, const Index& index) {
  if (statement_info.statement.row_source.tables.size() > 1 || !index.has_only_full_columns ||
      !statement_info.triggers.empty())
    return true;
  std::vector<std::string> copied_columns;
  for (const std::string& name : index.columns) {
    if (const Column* source_column =
            find_source_column(statement_info, *statement_info.target_table.find_column(name)))
      copied_columns.push_back(source_column->name);
  }
  return std::ranges::none_of(statement_info.chunked_table.indexes, [&](const Index& source_index) {
    return source_index.is_unique && std::ranges::all_of(source_index.columns, [&](auto& name) {
             return std::ranges::contains(copied_columns, name);
           });
  });
}

}  // namespace

bool is_clock_call(const Expr& expression) {
  return expression.is_call_to(kClockFunctions) ||
         (expression.is_call_to("unix_timestamp") && expression.operands.empty());
}

bool has_volatile_call(const Statement& statement) {
  return contains_expression(statement, is_volatile);
}

bool is_constant(const Expr& expression) {
  return !contains_expression(expression, [](const Expr& subexpression) {
    return subexpression.kind == ExpressionKind::kColumn ||
           subexpression.kind == ExpressionKind::kSubquery || is_volatile(subexpression);
  });
}

void check_statement_syntax(const Statement& statement) {
  if (statement.verb == Statement::Verb::kSelect) {
    throw PreconditionError(
        "shunt dml does not run a plain SELECT; expected a DELETE, an UPDATE or an INSERT ... "
        "SELECT");
  }
  const Select& row_source = statement.row_source;
  if (row_source.has_limit)
    throw PreconditionError(
        "LIMIT would apply to each chunk separately; restrict the key range in the WHERE clause "
        "instead");
  if (row_source.is_distinct || !row_source.group_by.empty() || row_source.having ||
      !row_source.set_operands.empty()) {
    throw PreconditionError(
        "DISTINCT, GROUP BY, HAVING and UNION would be evaluated over only one chunk's rows; store "
        "the query result in a table first");
  }
  if (!row_source.order_by.empty())
    throw PreconditionError(
        "ORDER BY is not supported, because chunks are ranges of the key; remove it");
  Visitor{.on_expr = check_expression,
          .on_select =
              [](const Select& select, int) {
                if (!select.has_limit || !select.order_by.empty()) return;
                throw PreconditionError(
                    "LIMIT without ORDER BY in a subquery may return different rows for each "
                    "chunk; add an ORDER BY");
              }}
      .visit_tree(statement);
}

void check_side_effects(const StatementInfo& statement_info) {
  const TableName& target_name = statement_info.target_table.name;
  auto is_table_read = [&](const TableName& name) {
    return std::ranges::any_of(statement_info.other_read_tables, [&](auto& other_table) {
      return other_table.equals_ignoring_case(name);
    });
  };
  if (!statement_info.target_table.supports_transactions()) {
    throw PreconditionError(
        "table {} uses the non-transactional engine {}, so a chunk cannot commit atomically with "
        "its checkpoint; convert it to InnoDB",
        target_name.to_string(), statement_info.target_table.engine);
  }
  if (is_table_read(target_name) ||
      (statement_info.is_insert() &&
       statement_info.chunked_table.name.equals_ignoring_case(target_name))) {
    throw PreconditionError(
        "the statement also reads its target table {}, so later chunks would read the writes of "
        "earlier chunks; copy the rows that it reads into another table first",
        target_name.to_string());
  }
  check_assignments(statement_info);
  if (statement_info.get_chunked_table_ref().is_nullable) {
    throw PreconditionError(
        "table {} is the nullable side of an outer join, whose NULL-extended rows belong to no "
        "chunk; use an inner join",
        statement_info.chunked_table.name.to_string());
  }
  for (const std::string& function_name : statement_info.impure_functions) {
    throw PreconditionError(
        "stored function {}() may read rows that earlier chunks wrote; it must be declared "
        "DETERMINISTIC and NO SQL",
        function_name);
  }
  for (const Cascade& cascade : statement_info.cascades) {
    if (!is_table_read(cascade.foreign_key.child_table) &&
        !statement_info.chunked_table.name.equals_ignoring_case(cascade.foreign_key.child_table))
      continue;
    throw PreconditionError(
        "foreign key {} cascades to table {}, which the statement reads, so later chunks would "
        "read the changes of earlier chunks",
        cascade.foreign_key.name, cascade.foreign_key.child_table.to_string());
  }
  for (const Trigger& trigger : statement_info.triggers) {
    for (const std::string& table_name : statement_info.non_transactional_tables) {
      if (!trigger.contains_identifier(table_name)) continue;
      throw PreconditionError(
          "trigger {} uses the non-transactional table {}, which cannot roll back with a chunk; "
          "convert it to InnoDB",
          trigger.name, table_name);
    }
  }
}

bool may_change_column(const StatementInfo& statement_info, const Column& column) {
  if (!statement_info.has_verb(Statement::Verb::kUpdate)) return false;
  // TiDB can assign a new row id to a row that moves to another partition.
  return assigns_column(statement_info, column) || column.is_auto_updated() ||
         (column.name == kRowIdColumn && statement_info.chunked_table.is_partitioned) ||
         std::ranges::any_of(statement_info.triggers,
                             [&](auto& trigger) { return trigger.may_set_column(column.name); });
}

std::optional<std::string> find_non_idempotence_reason(const StatementInfo& statement_info) {
  const Statement& statement = statement_info.statement;
  if (statement_info.is_insert()) return "it inserts rows";
  if (has_volatile_call(statement)) {
    return "it calls a non-deterministic function";
  }
  if (statement_info.has_verb(Statement::Verb::kDelete)) return std::nullopt;
  if (!statement_info.triggers.empty() || statement_info.chunked_table.is_system_versioned)
    return "each update fires a trigger or adds a row version";
  auto reads_modified_column = [&](const Expr& expression) {
    const Column* column = expression.kind == ExpressionKind::kColumn
                               ? statement_info.chunked_table.find_column(expression.name)
                               : nullptr;
    return expression.kind == ExpressionKind::kStar ||
           (column != nullptr && may_change_column(statement_info, *column));
  };
  // In a multi-table statement, all clauses are checked: a derived table or a join condition, which
  // may be part of WHERE, also determines the assigned values.
  const bool depends_on_modified_columns =
      (statement.row_source.tables.size() > 1 &&
       contains_expression(statement.row_source, reads_modified_column)) ||
      std::ranges::any_of(statement.assignments, [&](auto& assignment) {
        return contains_expression(assignment.value, reads_modified_column);
      });
  if (depends_on_modified_columns) return "its new values depend on the columns that it modifies";
  return std::nullopt;
}

std::optional<std::string> find_ordering_reason(const StatementInfo& statement_info) {
  if (statement_info.has_self_reference) return "the table has a self-referencing foreign key";
  const Statement& statement = statement_info.statement;
  const bool handles_duplicate_keys = statement.has_ignore ||
                                      statement_info.has_verb(Statement::Verb::kReplace) ||
                                      !statement.assignments.empty();
  for (const Index& index : statement_info.target_table.indexes) {
    if (!index.is_unique || statement_info.has_verb(Statement::Verb::kDelete)) continue;
    const bool is_index_modified = std::ranges::any_of(index.columns, [&](const std::string& name) {
      const Column* column = statement_info.target_table.find_column(name);
      return column == nullptr || may_change_column(statement_info, *column) ||
             assigns_column(statement_info, *column);
    });
    // With multiple unique indexes, two new rows can conflict with the same existing row, each in a
    // different index.
    const bool has_multiple_unique_indexes =
        std::ranges::count(statement_info.target_table.indexes, true, &Index::is_unique) > 1;
    if (statement_info.is_insert()
            ? handles_duplicate_keys &&
                  (is_index_modified || may_collide_in_index(statement_info, index) ||
                   (has_multiple_unique_indexes && !statement.has_ignore))
            : is_index_modified) {
      return "rows can conflict in the unique index " + index.name;
    }
  }
  return std::nullopt;
}

}  // namespace shunt::dml
