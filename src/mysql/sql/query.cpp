#include "base/error.h"
#include "mysql/sql/statement_parser.h"

namespace shunt::mysql {

bool StatementParser::matches_query() const {
  int lookahead = 0;
  while (matches_token("(", lookahead)) check_nesting_depth(++lookahead);
  return matches_token("select with", lookahead);
}

Select StatementParser::parse_query() {
  const DepthGuard depth_guard(*this);
  std::vector<std::string> declared_names;
  std::vector<Select> common_tables = parse_common_table_expressions(declared_names);
  const bool is_parenthesized = matches_token("(");
  Select select = parse_query_term();
  // Clauses after the closing parenthesis apply to the result of the inner query, so they are
  // stored in a separate outer Select.
  if (is_application_scope_ && is_parenthesized &&
      matches_token("union except intersect order limit")) {
    Select outer_select;
    outer_select.set_operands.push_back(std::move(select));
    select = std::move(outer_select);
  }
  while (accept_token("union except intersect")) {
    accept_token("all distinct");
    select.set_operands.push_back(parse_query_term());
  }
  if (!is_parenthesized || matches_token("order limit")) parse_order_and_limit(select);
  parse_locking_clause(select);
  std::ranges::move(common_tables, std::back_inserter(select.common_tables));
  for (const std::string& cte_name : declared_names) cte_names_.erase(cte_names_.find(cte_name));
  return select;
}

std::vector<Select> StatementParser::parse_common_table_expressions(
    std::vector<std::string>& names) {
  std::vector<Select> tables;
  if (!is_application_scope_ || !accept_token("with")) return tables;
  const bool is_recursive = accept_token("recursive");
  do {
    names.push_back(parse_identifier());
    if (is_recursive) cte_names_.insert(names.back());
    if (matches_token("(")) parse_identifier_list();
    expect_token("as");
    expect_token("(");
    tables.push_back(parse_query());
    expect_token(")");
    if (!is_recursive) cte_names_.insert(names.back());
  } while (accept_token(","));
  return tables;
}

void StatementParser::parse_locking_clause(Select& select) {
  if (!matches_token("lock for")) return;
  const size_t begin = peek_token().span.begin;
  if (!accept_phrase("lock in share mode")) {
    expect_token("for");
    expect_token("update share");
  }
  if (is_application_scope_) {
    if (accept_token("of")) parse_expression_list();
    if (accept_token("wait")) consume_token();
    if (!accept_token("nowait")) accept_phrase("skip locked");
  }
  select.locking_span = {begin, get_previous_token_end()};
}

void StatementParser::parse_select_list(Select& select) {
  do {
    select.items.push_back(accept_token("*")
                               ? make_node(Expr::Kind::kStar, get_previous_token_end() - 1)
                               : parse_expression());
    std::string& alias = select.aliases.emplace_back();
    if (accept_token("as") || matches_identifier() || peek_token().kind == Token::Kind::kString) {
      alias = consume_token().text;
      if (get_previous_token().kind == Token::Kind::kString)
        alias = alias.substr(1, alias.size() - 2);
    }
  } while (accept_token(","));
  select.items_end = get_previous_token_end();
}

Select StatementParser::parse_query_term() {
  if (accept_token("(")) {
    Select inner_select = parse_query();
    expect_token(")");
    return inner_select;
  }
  if (matches_token("with"))
    throw PreconditionError(
        "WITH is not supported in this statement; rewrite the common table expression as a "
        "subquery");
  expect_token("select");
  Select select;
  while (accept_token(
      "all distinct distinctrow high_priority straight_join sql_no_cache sql_big_result "
      "sql_cache sql_small_result sql_buffer_result sql_calc_found_rows")) {
    select.is_distinct |= get_previous_token().key.starts_with("distinct");
    select.has_calc_found_rows |= get_previous_token().key == "sql_calc_found_rows";
  }
  parse_select_list(select);
  if (accept_token("from") && !accept_token("dual")) parse_table_references(select);
  parse_where_clause(select);
  if (accept_phrase("group by")) select.group_by = parse_sort_keys();
  select.has_rollup = accept_phrase("with rollup");
  if (accept_token("having")) select.having = parse_expression();
  return select;
}

void StatementParser::parse_table_references(Select& select) {
  const size_t begin = peek_token().span.begin;
  do {
    parse_joined_tables(select);
  } while (accept_token(","));
  select.from_span = {begin, get_previous_token_end()};
}

void StatementParser::parse_joined_tables(Select& select) {
  const size_t left_begin = select.tables.size();
  parse_table_factor(select);
  while (matches_token("join inner cross straight_join left right natural")) {
    const bool is_natural = accept_token("natural");
    const std::string side = matches_token("left right") ? consume_token().key : "";
    accept_token("inner cross outer");
    expect_token("join straight_join");
    const size_t right_begin = select.tables.size();
    parse_table_factor(select);
    for (size_t i = side == "right" ? left_begin : right_begin; i < select.tables.size(); ++i) {
      select.tables[i].is_nullable |= side == (i < right_begin ? "right" : "left");
    }
    const bool joins_by_column_name = is_natural || matches_token("using");
    if (is_natural) {
      select.join_conditions.push_back(make_node(Expr::Kind::kStar, get_previous_token_end()));
    } else if (!matches_token("duplicate", 1) && accept_token("on")) {
      select.join_conditions.push_back(parse_expression());
    } else if (accept_token("using")) {
      for (const std::string& column : parse_identifier_list()) {
        select.join_conditions.push_back(
            make_node(Expr::Kind::kColumn, get_previous_token_end(), column));
      }
    } else if (!side.empty() && matches_token("join inner cross straight_join left right")) {
      throw_syntax_error("ON, or parentheses around the nested join");
    }
    using Side = Join::Type;
    select.joins.resize(select.join_conditions.size(),
                        {left_begin, right_begin, select.tables.size(),
                         side.empty()     ? Side::kInner
                         : side == "left" ? Side::kLeft
                                          : Side::kRight,
                         joins_by_column_name});
  }
}

void StatementParser::parse_table_factor(Select& select) {
  const DepthGuard depth_guard(*this);
  TableRef table;
  if (!accept_token("(")) {
    table.name = parse_table_name();
    if (accept_token("partition")) parse_identifier_list();
  } else if (matches_token("select with") || (matches_token("(") && matches_query())) {
    table.derived_table = std::make_shared<Select>(parse_query());
    expect_token(")");
  } else {
    parse_table_references(select);
    expect_token(")");
    return;
  }
  table.alias = parse_alias();
  if (table.name.database.empty() && cte_names_.contains(table.name.table)) {
    if (table.alias.empty()) table.alias = table.name.table;
    table.name = {};
  }
  table.hints_span.begin = get_previous_token_end();
  while (accept_token("use force ignore")) {
    expect_token("index key");
    if (accept_token("for") && !accept_token("join") && !accept_phrase("order by") &&
        !accept_phrase("group by")) {
      throw_syntax_error("JOIN, ORDER BY or GROUP BY");
    }
    parse_identifier_list();
  }
  table.hints_span.end = get_previous_token_end();
  select.tables.push_back(std::move(table));
  constexpr size_t kMaxJoinTables = 61;  // MySQL and MariaDB have the same limit.
  if (select.tables.size() > kMaxJoinTables)
    throw PreconditionError("the join exceeds the limit of {} tables", kMaxJoinTables);
}

std::string StatementParser::parse_alias() {
  return accept_token("as") || (matches_identifier() && !matches_fetch_clause())
             ? parse_identifier()
             : "";
}

bool StatementParser::matches_fetch_clause() const {
  return is_application_scope_ && ((matches_token("offset") && matches_token("row rows", 2)) ||
                                   (matches_token("fetch") && matches_token("first next", 1)));
}

Expr StatementParser::parse_row_count() {
  if (is_application_scope_ && matches_token("?")) return parse_parameter();
  if (peek_token().kind != Token::Kind::kNumber) throw_syntax_error("a number");
  return make_node(Expr::Kind::kLiteral, consume_token().span.begin);
}

// Parses OFFSET ... FETCH, the standard SQL equivalent of LIMIT.
void StatementParser::parse_fetch_clause(Select& select) {
  if (accept_token("offset")) {
    select.offset = parse_row_count();
    expect_token("row rows");
  }
  if (!accept_token("fetch")) return;
  expect_token("first next");
  select.limit = parse_row_count();
  expect_token("row rows");
  expect_token("only");
}

void StatementParser::parse_where_clause(Select& select) {
  if (accept_token("where")) select.where = parse_expression();
  select.where_end = get_previous_token_end();
}

void StatementParser::parse_order_and_limit(Select& select) {
  if (accept_phrase("order by")) select.order_by = parse_sort_keys();
  select.limit_span = {get_previous_token_end(), get_previous_token_end()};
  if (matches_fetch_clause()) {
    parse_fetch_clause(select);
  } else if (accept_token("limit")) {
    select.limit = parse_row_count();
    const bool is_offset_first = matches_token(",");
    if (accept_token(", offset")) select.offset = parse_row_count();
    if (is_offset_first) std::swap(select.limit, select.offset);
  } else {
    return;
  }
  select.has_limit = true;
  select.limit_span.end = get_previous_token_end();
}

std::vector<Expr> StatementParser::parse_sort_keys() {
  std::vector<Expr> sort_keys;
  do {
    sort_keys.push_back(parse_expression());
    sort_keys.back().is_descending = accept_token("asc desc") && get_previous_token().key == "desc";
  } while (accept_token(","));
  return sort_keys;
}

}  // namespace shunt::mysql
