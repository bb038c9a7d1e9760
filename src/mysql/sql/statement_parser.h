#pragma once

#include <set>

#include "mysql/sql/parser.h"
#include "mysql/sql/token_stream.h"

namespace shunt::mysql {

// The recursive descent parser that implements parser.h. Each parse_*() method consumes one grammar
// production or throws PreconditionError.
class StatementParser : public TokenStream {
 public:
  enum class Scope { kBulk, kApplication };

  StatementParser(std::string_view sql, std::span<const Token> tokens, SqlMode sql_mode,
                  Scope scope);

  Statement parse_statement();

 private:
  // An RAII guard that increments the recursion depth and throws NestingDepthError if it exceeds
  // kMaxNestingDepth.
  class DepthGuard {
   public:
    explicit DepthGuard(StatementParser& parser);
    ~DepthGuard() { --depth_; }

   private:
    int& depth_;
  };

  static void check_nesting_depth(int depth);

  // These methods are defined in parser.cpp.
  void parse_insert(Statement& statement);
  void parse_insert_values(Statement& statement);
  void parse_update(Statement& statement);
  void parse_delete(Statement& statement);
  std::vector<Assignment> parse_assignments();

  // These methods are defined in query.cpp.
  bool matches_query() const;
  std::vector<Select> parse_common_table_expressions(std::vector<std::string>& names);
  void parse_select_list(Select& select);
  void parse_locking_clause(Select& select);
  Select parse_query();
  Select parse_query_term();
  void parse_table_references(Select& select);
  void parse_joined_tables(Select& select);
  void parse_table_factor(Select& select);
  std::string parse_alias();
  bool matches_fetch_clause() const;
  Expr parse_row_count();
  void parse_fetch_clause(Select& select);
  void parse_where_clause(Select& select);
  void parse_order_and_limit(Select& select);
  std::vector<Expr> parse_sort_keys();

  // These methods are defined in expression.cpp.
  Expr parse_expression(int min_precedence = 0);
  std::vector<Expr> parse_expression_list();
  Expr parse_binary_operation(Expr left_operand, const std::string& operator_name, int precedence);
  Expr parse_unary_expression();
  Expr parse_primary_expression();
  Expr parse_parenthesized_expression();
  Expr parse_case_expression();
  Expr parse_column_or_call();
  Expr parse_parameter();
  void parse_against_clause(Expr& match_call);
  void parse_arguments(Expr& call);
  Expr make_node(Expr::Kind kind, size_t begin, std::string node_name = {},
                 std::vector<Expr> operands = {});
  void add_operand(Expr& parent, Expr child);

  const SqlMode sql_mode_;
  const bool is_application_scope_;
  // The offsets of the `?` placeholders in the SQL text, in ascending order.
  std::vector<size_t> parameter_offsets_;
  // The names of the common table expressions that are in scope.
  std::multiset<std::string> cte_names_;
  int depth_ = 0;
  // The maximum Expr::height among the nodes created in the current subquery.
  int max_height_ = 0;
};

}  // namespace shunt::mysql
