#include "router/analyzer/keys.h"

#include <format>

#include "base/strings.h"

namespace shunt::router {
namespace {

using mysql::Expr;

constexpr size_t kMostRemembered = 4096;
// A longer list of texts costs less on all shards than in questions about each.
constexpr size_t kMostTextsAsked = 100;
constexpr int kDigitsOfADouble = 15;

// What is between the quotes, if no mode or character set can make anything else of it.
std::optional<std::string_view> plain_text(std::string_view literal) {
  if (literal.size() < 3 || (literal[0] != '\'' && literal[0] != '"')) return std::nullopt;
  const std::string_view inside = literal.substr(1, literal.size() - 2);
  auto plain = [&](char c) { return c >= ' ' && c <= '~' && c != '\\' && c != literal[0]; };
  return std::ranges::all_of(inside, plain) ? std::optional(inside) : std::nullopt;
}

bool is_string(std::string_view literal) {
  const std::string front = to_lowercase(literal.substr(0, 2));
  return std::string_view("'\"_").contains(front.substr(0, 1)) ||
         is_in_word_list(front, "x' n' 0x");
}

bool is_null_literal(std::string_view literal) {
  return literal.size() == 4 && to_lowercase(literal) == "null";
}

bool fits_a_double(sharding::Decimal number, const sharding::KeyColumn& key) {
  const sharding::Decimal most = sharding::Decimal::from_power_of_ten(kDigitsOfADouble - key.scale);
  return -most < number && number < most && number.round_down(key.step) == number;
}

}  // namespace

TextKeys::Answer TextKeys::find(const sharding::MappedTable& table, const std::string& literal) {
  const std::string question = table.name + '\0' + literal;
  if (const auto known = known_.find(question); known != known_.end()) return known->second;
  const sharding::Placement& spread = table.rule->placement;
  std::string value = table.key.build_conversion_sql(literal);
  if (is_in_word_list(table.key.type, "char enum")) value = "RTRIM(" + value + ")";
  std::string listed;
  for (const auto& each : spread.string_keys) listed += mysql::quote_literal(each.first) + ", ";
  const mysql::QueryResult found =
      ask_(std::format("SELECT FIELD({0}, {1}NULL), CHAR_LENGTH({0}) LIMIT 1", value, listed));
  const auto place = static_cast<long>(found.get_uint64());
  const Answer answer{
      place == 0 ? spread.default_shard : std::next(spread.string_keys.begin(), place - 1)->second,
      found.get_uint64(0, 1)};
  if (known_.size() == kMostRemembered) forget();
  if (answer.length <= table.key.max_length) known_[question] = answer;
  return answer;
}

std::optional<std::string> Keys::constant(const Expr& expr) const {
  const Expr& bare = expr.strip_parentheses();
  if (bare.kind == Expr::Kind::kLiteral) return std::string(bare.span.get_text(sql_));
  if (bare.kind == Expr::Kind::kParameter && parameter_) return parameter_(bare.parameter_index);
  if (!bare.is_operator("unary -") && !bare.is_operator("unary +")) return std::nullopt;
  const auto size = constant(bare.operands.front());
  if (!size || !sharding::Decimal::parse(*size) || size->starts_with('-')) return std::nullopt;
  return bare.is_operator("unary -") ? "-" + *size : size;
}

bool Keys::is_null(const Expr& expr) const { return is_null_literal(constant(expr).value_or("")); }

// With a string or a float among them, a server may compare all as doubles.
std::optional<std::vector<sharding::Decimal>> Keys::numbers(const sharding::KeyColumn& key,
                                                            std::span<const Expr> exprs) const {
  std::vector<sharding::Decimal> all;
  bool exact = true;
  for (const Expr& expr : exprs) {
    const auto literal = constant(expr);
    if (!literal) return std::nullopt;
    if (is_null_literal(*literal)) continue;
    const auto quoted = plain_text(*literal);
    const std::string_view digits = quoted.value_or(*literal);
    const auto number = sharding::Decimal::parse(digits);
    if (!number) return std::nullopt;
    const bool whole = digits.find_first_of(".eE") == std::string_view::npos;
    exact &= quoted ? exprs.size() == 1 && whole && key.is_integer()
                    : digits.find_first_of("eE") == std::string_view::npos;
    all.push_back(*number);
  }
  auto safe = [&](sharding::Decimal number) { return fits_a_double(number, key); };
  return exact || std::ranges::all_of(all, safe) ? std::optional(all) : std::nullopt;
}

std::optional<TextKeys::Answer> Keys::text(const sharding::MappedTable& table,
                                           const std::string& literal) {
  if (!is_string(literal)) return std::nullopt;
  const auto plain = plain_text(literal);
  // An ENUM takes digits for the position of a member.
  if (table.key.type == "enum" && plain && sharding::Decimal::parse(trim_whitespace(*plain)))
    return std::nullopt;
  const sharding::Placement& spread = table.rule->placement;
  if (plain && !plain->ends_with(' ')) {
    const auto listed = spread.string_keys.find(*plain);
    if (listed != spread.string_keys.end()) return {{listed->second, plain->size()}};
    if (table.key.charset.empty()) return {{spread.default_shard, plain->size()}};
  }
  return texts_.find(table, literal);
}

std::optional<sharding::ShardSet> Keys::matching(const sharding::MappedTable& table,
                                                 std::span<const Expr> exprs) {
  sharding::ShardSet shards;
  if (table.key.is_exact_numeric()) {
    const auto all = numbers(table.key, exprs);
    if (!all) return std::nullopt;
    for (sharding::Decimal number : *all) shards.add(table.rule->placement.get_owner(number));
    return shards;
  }
  if (exprs.size() > kMostTextsAsked) return std::nullopt;
  for (const Expr& expr : exprs) {
    const auto literal = constant(expr);
    if (literal && is_null_literal(*literal)) continue;
    const auto answer = literal ? text(table, *literal) : std::nullopt;
    if (!answer) return std::nullopt;
    shards.add(answer->owner);
  }
  return shards;
}

sharding::ShardId Keys::storing(const sharding::MappedTable& table, const Expr* expr) {
  const sharding::KeyColumn& key = table.key;
  const sharding::Placement& spread = table.rule->placement;
  const bool omitted = expr == nullptr || (expr->is_call_to("default") && expr->operands.empty());
  auto literal = omitted ? "NULL" : constant(*expr);
  if (!literal) {
    throw PreconditionError("the sharding key {}.{} must be given as a plain value", table.name,
                            key.name);
  }
  const auto number = sharding::Decimal::parse(plain_text(*literal).value_or(*literal));
  const bool counted = key.name == table.auto_increment_column;
  if (is_null_literal(*literal) || (counted && number == sharding::Decimal())) {
    if (key.is_nullable && !counted && !(omitted && key.has_default)) return spread.default_shard;
    throw PreconditionError(
        "give a value for the sharding key {}.{}: the router must know it to pick a shard",
        table.name, key.name);
  }
  // A server would round or cut what does not fit, perhaps to another shard's key.
  if (key.is_exact_numeric()) {
    const bool floating = literal->find_first_of("eE") != std::string::npos;
    if (number && key.min_value <= *number && *number <= key.max_value &&
        (floating ? fits_a_double(*number, key) : number->round_down(key.step) == *number)) {
      return spread.get_owner(*number);
    }
  } else {
    if (number && number->to_string() == *literal) literal = "'" + *literal + "'";
    const auto answer = text(table, *literal);
    if (answer && (key.type == "binary" ? answer->length == key.max_length
                                        : answer->length <= key.max_length)) {
      return answer->owner;
    }
  }
  throw PreconditionError("{} is not exactly a value of the sharding key {}.{}, a {}",
                          literal->substr(0, 80), table.name, key.name, key.full_type);
}

}  // namespace shunt::router
