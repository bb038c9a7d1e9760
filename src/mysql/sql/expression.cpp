#include <array>
#include <unordered_map>
#include <utility>

#include "base/strings.h"
#include "mysql/sql/statement_parser.h"

namespace shunt::mysql {
namespace {

// The binary operators, from the lowest precedence to the highest. The empty entries are the
// precedence levels of NOT and of the unary operators.
constexpr std::array<std::string_view, 14> kOperatorsByPrecedence = {
    ":=",
    "or ||",
    "xor",
    "and &&",
    "",
    "= <=> >= > <= < <> != is like regexp rlike in between sounds member",
    "|",
    "&",
    "<< >>",
    "+ -",
    "* / % div mod",
    "^",
    "",
    "collate -> ->>"};
constexpr int kNotPrecedence = 4;
constexpr int kComparisonPrecedence = 5;
constexpr int kUnaryPrecedence = 12;

constexpr std::string_view kTimeUnits =
    "microsecond second minute hour day week month quarter year second_microsecond "
    "minute_microsecond minute_second hour_microsecond hour_second hour_minute day_microsecond "
    "day_second day_minute day_hour year_month";

constexpr std::string_view kNiladicFunctions =
    "current_timestamp current_date current_time localtime localtimestamp utc_timestamp utc_date "
    "utc_time current_user default";

int get_precedence(std::string_view key) {
  static const auto precedence_by_operator = [] {
    std::unordered_map<std::string_view, int> precedences;
    for (size_t precedence = 0; precedence < kOperatorsByPrecedence.size(); ++precedence) {
      for (auto operator_name : split_string(kOperatorsByPrecedence[precedence], ' '))
        precedences[operator_name] = static_cast<int>(precedence);
    }
    precedences.erase("");
    return precedences;
  }();
  const auto it = precedence_by_operator.find(key);
  return it == precedence_by_operator.end() ? -1 : it->second;
}

std::vector<Expr> make_operand_list(Expr expr) {
  std::vector<Expr> operands;
  operands.push_back(std::move(expr));
  return operands;
}

}  // namespace

Expr StatementParser::make_node(Expr::Kind kind, size_t begin, std::string node_name,
                                std::vector<Expr> operands) {
  Expr node{kind, {begin, get_previous_token_end()}, std::move(node_name)};
  for (Expr& operand : operands) add_operand(node, std::move(operand));
  return node;
}

// Appends `child` to the operands of `parent` and enforces kMaxNestingDepth. The parser builds
// left-associative chains iteratively, but visitors recurse over them, so the tree height needs a
// limit too.
void StatementParser::add_operand(Expr& parent, Expr child) {
  parent.height = std::max(parent.height, child.height + 1);
  max_height_ = std::max(max_height_, parent.height);
  check_nesting_depth(parent.height);
  parent.operands.push_back(std::move(child));
  parent.span.end = get_previous_token_end();
}

Expr StatementParser::parse_expression(int min_precedence) {
  const DepthGuard depth_guard(*this);
  Expr left_operand = parse_unary_expression();
  for (;;) {
    const bool is_negated =
        matches_token("not") && matches_token("like regexp rlike in between", 1);
    const bool is_concatenation = sql_mode_.has_pipes_as_concat && matches_token("||");
    const int precedence =
        is_concatenation ? kUnaryPrecedence : get_precedence(peek_token(is_negated ? 1 : 0).key);
    if (precedence < min_precedence) return left_operand;
    accept_token("not");
    const std::string& key = consume_token().key;
    left_operand =
        parse_binary_operation(std::move(left_operand), key == "&&" ? "and" : key, precedence);
    if (is_negated) {
      const size_t begin = left_operand.span.begin;
      left_operand = make_node(Expr::Kind::kOperator, begin, "not",
                               make_operand_list(std::move(left_operand)));
    }
  }
}

Expr StatementParser::parse_binary_operation(Expr left_operand, const std::string& operator_name,
                                             int precedence) {
  const size_t begin = left_operand.span.begin;
  Expr result = left_operand.is_operator(operator_name) && precedence != kComparisonPrecedence
                    ? std::move(left_operand)
                    : make_node(Expr::Kind::kOperator, begin, operator_name,
                                make_operand_list(std::move(left_operand)));
  if (operator_name == "is") {
    if (accept_token("not")) result.name = "is not";
    expect_token("null true false unknown");
    add_operand(result, make_node(Expr::Kind::kLiteral, get_previous_token().span.begin));
    return result;
  }
  if (operator_name == "collate") {
    add_operand(result, make_node(Expr::Kind::kLiteral, consume_token().span.begin));
    return result;
  }
  if (operator_name == "sounds" || operator_name == "member") expect_token("like of");
  add_operand(result, parse_expression(precedence + 1));
  if (operator_name == "between") expect_token("and");
  if (operator_name == "between" || (operator_name == "like" && accept_token("escape"))) {
    add_operand(result, parse_expression(precedence + 1));
  }
  return result;
}

std::vector<Expr> StatementParser::parse_expression_list() {
  std::vector<Expr> expressions;
  do {
    expressions.push_back(parse_expression());
  } while (accept_token(","));
  return expressions;
}

Expr StatementParser::parse_unary_expression() {
  if (!matches_token("not - + ~ ! binary interval")) return parse_primary_expression();
  const Token& operator_token = consume_token();
  auto operands =
      make_operand_list(parse_expression(operator_token.key == "not"        ? kNotPrecedence
                                         : operator_token.key == "interval" ? 0
                                                                            : kUnaryPrecedence));
  if (operator_token.key == "interval" && !operands.front().is_operator("()"))
    expect_token(kTimeUnits);
  if (operator_token.key == "interval" && operands.front().is_operator("()"))
    accept_token(kTimeUnits);
  // The "unary " prefix distinguishes a unary operator from the binary operator with the same
  // symbol.
  return make_node(Expr::Kind::kOperator, operator_token.span.begin,
                   operator_token.key == "not" ? "not" : "unary " + operator_token.key,
                   std::move(operands));
}

Expr StatementParser::parse_primary_expression() {
  using Kind = Token::Kind;
  const Token& first_token = peek_token();
  const size_t begin = first_token.span.begin;
  if (matches_token("(")) return parse_parenthesized_expression();
  if (matches_token("case")) return parse_case_expression();
  if (is_application_scope_ && matches_token("?")) return parse_parameter();
  if (first_token.kind == Kind::kVariable)
    return make_node(Expr::Kind::kVariable, begin, consume_token().text);

  const bool has_charset_introducer =
      first_token.key.starts_with('_') && peek_token(1).kind != Kind::kSymbol &&
      (!peek_token(1).is_identifier() ||
       (matches_token("x b", 1) && peek_token(2).kind == Kind::kString));
  if (has_charset_introducer && peek_token(1).kind != Kind::kEnd) consume_token();
  if (matches_token("x b n date time timestamp") && peek_token(1).kind == Kind::kString)
    consume_token();
  if (peek_token().kind == Kind::kString) {
    while (peek_token().kind == Kind::kString) consume_token();
  } else if (peek_token().kind == Kind::kNumber || matches_token("null true false")) {
    consume_token();
  } else {
    return parse_column_or_call();
  }
  return make_node(Expr::Kind::kLiteral, begin);
}

Expr StatementParser::parse_parameter() {
  Expr parameter = make_node(Expr::Kind::kParameter, consume_token().span.begin);
  parameter.parameter_index =
      static_cast<int>(std::ranges::lower_bound(parameter_offsets_, parameter.span.begin) -
                       parameter_offsets_.begin());
  return parameter;
}

Expr StatementParser::parse_parenthesized_expression() {
  const size_t begin = consume_token().span.begin;
  if (!matches_token("select with")) {
    auto items = parse_expression_list();
    expect_token(")");
    return make_node(Expr::Kind::kOperator, begin, "()", std::move(items));
  }
  const int outer_max_height = std::exchange(max_height_, 0);
  auto inner_select = std::make_shared<Select>(parse_query());
  expect_token(")");
  Expr subquery = make_node(Expr::Kind::kSubquery, begin);
  subquery.subquery = std::move(inner_select);
  subquery.height = max_height_ + 1;
  max_height_ = std::max(outer_max_height, subquery.height);
  return subquery;
}

Expr StatementParser::parse_case_expression() {
  const size_t begin = consume_token().span.begin;
  std::vector<Expr> operands;
  if (!matches_token("when")) operands.push_back(parse_expression());
  while (accept_token("when then else")) operands.push_back(parse_expression());
  expect_token("end");
  return make_node(Expr::Kind::kOperator, begin, "case", std::move(operands));
}

// Parses a column reference, a qualified asterisk (`t.*`) or a function call.
Expr StatementParser::parse_column_or_call() {
  const size_t begin = peek_token().span.begin;
  const bool is_call = matches_token("(", 1);
  if (matches_token(kNiladicFunctions) && !is_call)
    return make_node(Expr::Kind::kCall, begin, consume_token().key);
  std::string last_name =
      is_call && matches_token("left right mod values") ? consume_token().text : parse_identifier();
  TableName qualifier;
  auto kind = Expr::Kind::kColumn;
  while (kind == Expr::Kind::kColumn && qualifier.database.empty() && accept_token(".")) {
    qualifier = {qualifier.table, last_name};
    if (accept_token("*")) kind = Expr::Kind::kStar;
    last_name = kind == Expr::Kind::kStar ? "" : parse_identifier();
  }
  Expr result = make_node(kind, begin, last_name);
  result.qualifier = qualifier;
  if (!matches_token("(") || kind == Expr::Kind::kStar) return result;

  result = {Expr::Kind::kCall, result.span, to_lowercase(last_name), {qualifier.table, ""}};
  if (matches_token("select with", 1)) {  // EXISTS, ANY and ALL take a subquery as their operand.
    add_operand(result, parse_parenthesized_expression());
    return result;
  }
  parse_arguments(result);
  if (is_application_scope_ && result.name == "match") parse_against_clause(result);
  if (!accept_token("over")) return result;
  expect_token("(");
  skip_to_closing_parenthesis();
  expect_token(")");
  return make_node(Expr::Kind::kOperator, begin, "over", make_operand_list(std::move(result)));
}

// Parses the AGAINST clause of `match_call`. IN BOOLEAN MODE renames the call to "match boolean".
void StatementParser::parse_against_clause(Expr& match_call) {
  expect_token("against");
  expect_token("(");
  add_operand(match_call, parse_expression(kComparisonPrecedence + 1));
  if (accept_phrase("in boolean mode")) match_call.name = "match boolean";
  accept_phrase("in natural language mode");
  accept_phrase("with query expansion");
  expect_token(")");
  match_call.span.end = get_previous_token_end();
}

// Parses the argument list of `call`, including the keyword syntax of functions such as CAST, TRIM
// and GROUP_CONCAT.
void StatementParser::parse_arguments(Expr& call) {
  expect_token("(");
  call.is_distinct = matches_token("distinct");
  if (call.is_call_to("extract timestampadd timestampdiff get_format")) {
    // The first argument of these functions is a unit keyword, not a column reference.
    add_operand(call, make_node(Expr::Kind::kLiteral, consume_token().span.begin));
    accept_token(",");
  }
  accept_token("distinct all leading trailing both *");
  accept_token("from");
  while (!matches_token(")")) {
    add_operand(call, parse_expression());
    accept_token("asc desc");
    if (accept_token("as using returning") || (call.name == "convert" && accept_token(","))) {
      skip_to_closing_parenthesis();
    } else if (!accept_token(", from for separator") && !accept_phrase("order by")) {
      break;
    }
  }
  expect_token(")");
  call.span.end = get_previous_token_end();
}

}  // namespace shunt::mysql
