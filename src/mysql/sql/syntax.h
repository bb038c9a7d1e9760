#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "mysql/sql/dialect.h"
#include "mysql/sql/lexer.h"

// The abstract syntax tree of a statement. Each node records its span in the source text, so a
// rewrite replaces only that span and preserves the remaining text.
namespace shunt::mysql {

struct Select;

struct Expr {
  enum class Kind { kLiteral, kColumn, kStar, kVariable, kCall, kOperator, kSubquery, kParameter };
  Kind kind = Kind::kLiteral;
  Span span;
  // The column name, or the lower-case name of the function or operator.
  std::string name;
  // The table that qualifies a kColumn or kStar. For a kCall, only `database` is set.
  TableName qualifier;
  // A chain of the same operator, such as `a OR b OR c`, is one node with several operands.
  std::vector<Expr> operands;
  std::shared_ptr<const Select> subquery;  // Set only for a kSubquery.
  int height = 0;
  int parameter_index = 0;     // The zero-based index of a kParameter in the statement.
  bool is_distinct = false;    // True for a kCall with DISTINCT before its arguments.
  bool is_descending = false;  // True for an ORDER BY or GROUP BY item with DESC.

  bool is_operator(std::string_view operator_name) const {
    return kind == Kind::kOperator && name == operator_name;
  }
  // Returns true if this node is a call to one of the space-separated `function_names`.
  bool is_call_to(std::string_view function_names) const;
  bool is_aggregate() const;
  // Returns the expression inside any enclosing parentheses.
  const Expr& strip_parentheses() const;
};

struct TableRef {
  TableName name;  // Empty for a derived table or a common table expression.
  std::string alias;
  std::shared_ptr<const Select> derived_table;
  // The span of the index hints. If there are none, it is empty and marks their insertion point.
  Span hints_span;
  // True if an outer join can produce NULL for all columns of this table.
  bool is_nullable = false;

  // Returns the name that qualifies this table's columns: `alias` if it is set, otherwise `name`.
  TableName get_qualifier() const { return alias.empty() ? name : TableName{"", alias}; }
  bool matches_qualifier(const TableName& qualifier) const;
};

// A join of the tables [left_begin, right_begin) with the tables [right_begin, right_end). The
// offsets are indexes into Select::tables.
struct Join {
  enum class Type { kInner, kLeft, kRight };
  size_t left_begin = 0;
  size_t right_begin = 0;
  size_t right_end = 0;
  Type type = Type::kInner;
  bool joins_by_column_name = false;  // True for a join with USING or NATURAL.
};

// A query block. It also represents the tables and the row filter of a DELETE or UPDATE.
struct Select {
  bool is_distinct = false;
  std::vector<Expr> items;
  std::vector<TableRef> tables;
  // The span of the table references and joins, excluding the FROM keyword.
  Span from_span;
  // The ON conditions. USING adds one kColumn for each of its columns, and NATURAL adds a kStar.
  std::vector<Expr> join_conditions;
  std::optional<Expr> where;
  // The end offset of the WHERE clause, or its insertion point if there is none.
  size_t where_end = 0;
  std::vector<Expr> group_by;
  std::optional<Expr> having;
  std::vector<Expr> order_by;
  bool has_limit = false;
  std::vector<Select> set_operands;  // The operands of UNION, EXCEPT or INTERSECT.

  std::vector<Select> common_tables;  // The common table expressions of the WITH clause.
  std::vector<std::string> aliases;   // The alias of each element of `items`, or an empty string.
  size_t items_end = 0;
  std::vector<Join> joins;  // The join of each element of `join_conditions`.
  bool has_rollup = false;
  bool has_calc_found_rows = false;  // True if the query has SQL_CALC_FOUND_ROWS.
  std::optional<Expr> limit;
  std::optional<Expr> offset;
  Span limit_span;    // The LIMIT clause, or its insertion point if there is none.
  Span locking_span;  // The locking clause, such as FOR UPDATE.
};

struct Assignment {
  Expr column;
  Expr value;
};

struct Statement {
  enum class Verb { kSelect, kInsert, kReplace, kUpdate, kDelete };
  Verb verb = Verb::kSelect;
  std::string text;  // The source text up to the end of the last token.
  bool has_ignore = false;
  // The target table of an INSERT, or the tables that a multi-table DELETE deletes from.
  std::vector<TableName> targets;
  // For a DELETE without a target list, the offset at which to insert one.
  std::optional<size_t> targets_offset;
  // The column list of an INSERT.
  std::vector<std::string> columns;
  // The assignments of the SET or ON DUPLICATE KEY UPDATE clause.
  std::vector<Assignment> assignments;
  Select row_source;
  // The rows of an INSERT ... VALUES or INSERT ... SET.
  std::vector<std::vector<Expr>> values;
  // The span of each row of the VALUES clause, including its parentheses.
  std::vector<Span> value_spans;
  // For an INSERT without a column list, the offset at which to insert one.
  std::optional<size_t> columns_offset;
  std::vector<Expr> returning;
};

// Traverses a syntax tree in pre-order, calling `on_expr` and `on_select` for each node. `depth` is
// the number of subqueries that enclose the node.
struct Visitor {
  std::function<void(const Expr&, int depth)> on_expr = [](const Expr&, int) {};
  std::function<void(const Select&, int depth)> on_select = [](const Select&, int) {};

  void visit_tree(const Expr& node, int depth = 0) const;
  void visit_tree(const Select& node, int depth = 0) const;
  void visit_tree(const Statement& statement) const;
};

using ExprPredicate = std::function<bool(const Expr&)>;

// Returns true if `predicate` matches any expression in the tree of `node`, including subqueries.
bool contains_expression(const Expr& node, const ExprPredicate& predicate);
bool contains_expression(const Select& node, const ExprPredicate& predicate);
bool contains_expression(const Statement& node, const ExprPredicate& predicate);

// Returns the operands of the top-level ANDs of `condition`, or `condition` itself if it is not an
// AND.
std::vector<const Expr*> get_conjuncts(const Expr& condition);

// The functions that can return a different value on every call.
constexpr std::string_view kVolatileFunctions =
    "nextval rand random_bytes sys_guid sysdate uuid uuid_short uuid_v4 uuid_v7";

struct TextEdit {
  Span span;
  std::string replacement;
};

// Returns the substring `range` of `text` with `edits` applied. The edits must not overlap.
std::string apply_edits(std::string_view text, Span range, std::vector<TextEdit> edits);

}  // namespace shunt::mysql
