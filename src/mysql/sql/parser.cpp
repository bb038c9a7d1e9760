#include "mysql/sql/parser.h"

#include "base/error.h"
#include "mysql/sql/statement_parser.h"

namespace shunt::mysql {

StatementParser::StatementParser(std::string_view sql, std::span<const Token> tokens,
                                 SqlMode sql_mode, Scope scope)
    : TokenStream(sql, tokens),
      sql_mode_(sql_mode),
      is_application_scope_(scope == Scope::kApplication) {
  for (const Token& token : tokens) {
    if (token.key == "?") parameter_offsets_.push_back(token.span.begin);
  }
}

StatementParser::DepthGuard::DepthGuard(StatementParser& parser) : depth_(parser.depth_) {
  check_nesting_depth(++depth_);
}

void StatementParser::check_nesting_depth(int depth) {
  if (depth > kMaxNestingDepth) {
    throw NestingDepthError(
        "the statement is nested more than {} levels deep; simplify its expressions or subqueries",
        kMaxNestingDepth);
  }
}

Statement StatementParser::parse_statement() {
  using Verb = Statement::Verb;
  Statement result;
  if (matches_query()) {
    result.row_source = parse_query();
  } else if (matches_token("insert replace update delete")) {
    const std::string& verb = consume_token().key;
    while (matches_token("low_priority high_priority quick ignore"))
      result.has_ignore |= consume_token().key == "ignore";
    if (verb == "delete") {
      result.verb = Verb::kDelete;
      parse_delete(result);
    } else if (verb == "update") {
      result.verb = Verb::kUpdate;
      parse_update(result);
    } else {
      result.verb = verb == "insert" ? Verb::kInsert : Verb::kReplace;
      parse_insert(result);
    }
  } else {
    throw_syntax_error("DELETE, UPDATE or INSERT ... SELECT");
  }
  if (is_application_scope_ && result.verb != Verb::kSelect && accept_token("returning")) {
    Select returning_clause;
    parse_select_list(returning_clause);
    result.returning = std::move(returning_clause.items);
  }
  result.text = get_sql().substr(0, get_previous_token_end());
  if (accept_token(";") && peek_token().kind != Token::Kind::kEnd)
    throw PreconditionError("the SQL contains multiple statements; pass only one statement");
  expect_end();
  return result;
}

void StatementParser::parse_insert(Statement& statement) {
  accept_token("into");
  statement.targets.push_back(parse_table_name());
  if (accept_token("partition")) parse_identifier_list();
  if (matches_token("(") && !matches_query()) {
    statement.columns = parse_identifier_list();
  } else if (!matches_token("set")) {
    statement.columns_offset = get_previous_token_end();
  }
  if (is_application_scope_ && matches_token("values value set")) {
    parse_insert_values(statement);
  } else {
    statement.row_source = parse_query();
  }
  if (accept_phrase("on duplicate key update")) statement.assignments = parse_assignments();
}

void StatementParser::parse_insert_values(Statement& statement) {
  if (consume_token().key == "set") {
    statement.values.emplace_back();
    for (Assignment& assignment : parse_assignments()) {
      statement.columns.push_back(assignment.column.name);
      statement.values.back().push_back(std::move(assignment.value));
    }
  } else {
    do {
      const size_t begin = peek_token().span.begin;
      accept_token("row");
      expect_token("(");
      statement.values.push_back(matches_token(")") ? std::vector<Expr>()
                                                    : parse_expression_list());
      expect_token(")");
      statement.value_spans.push_back({begin, get_previous_token_end()});
    } while (accept_token(","));
  }
  if (!accept_token("as")) return;
  parse_identifier();
  if (matches_token("(")) parse_identifier_list();
}

void StatementParser::parse_update(Statement& statement) {
  parse_table_references(statement.row_source);
  expect_token("set");
  statement.assignments = parse_assignments();
  parse_where_clause(statement.row_source);
  parse_order_and_limit(statement.row_source);
}

void StatementParser::parse_delete(Statement& statement) {
  auto parse_targets = [&] {
    do {
      TableName target{"", parse_identifier()};
      while (accept_token(".") && !accept_token("*")) target = {target.table, parse_identifier()};
      statement.targets.push_back(target);
    } while (accept_token(","));
  };
  const size_t from_offset = peek_token().span.begin;
  if (!accept_token("from")) {
    parse_targets();
    expect_token("from");
  } else {
    size_t lookahead = 1;
    while (matches_token(". , *", lookahead) ||
           (matches_token(". ,", lookahead - 1) && peek_token(lookahead).is_identifier()))
      ++lookahead;
    if (matches_token("using", lookahead)) {
      parse_targets();
      expect_token("using");
    } else {
      statement.targets_offset = from_offset;
    }
  }
  parse_table_references(statement.row_source);
  parse_where_clause(statement.row_source);
  parse_order_and_limit(statement.row_source);
}

std::vector<Assignment> StatementParser::parse_assignments() {
  std::vector<Assignment> assignments;
  do {
    Expr column = parse_column_or_call();
    if (column.kind != Expr::Kind::kColumn)
      throw_syntax_error("a column name as the assignment target");
    expect_token("= :=");
    assignments.push_back({std::move(column), parse_expression()});
  } while (accept_token(","));
  return assignments;
}

Statement parse_bulk_statement(std::string_view sql, SqlMode sql_mode) {
  return StatementParser(sql, tokenize(sql, sql_mode), sql_mode, StatementParser::Scope::kBulk)
      .parse_statement();
}

Statement parse_application_statement(std::string_view sql, std::span<const Token> tokens,
                                      SqlMode sql_mode) {
  return StatementParser(sql, tokens, sql_mode, StatementParser::Scope::kApplication)
      .parse_statement();
}

TableName parse_table_name(std::string_view text) {
  const std::vector<Token> tokens = tokenize(text);
  TokenStream token_stream(text, tokens);
  TableName name = token_stream.parse_table_name();
  token_stream.expect_end();
  return name;
}

}  // namespace shunt::mysql
