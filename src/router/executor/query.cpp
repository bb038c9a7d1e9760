#include "router/executor/query.h"

#include "base/strings.h"
#include "mysql/sql/parser.h"
#include "router/executor/site.h"
#include "sharding/map/decimal.h"

namespace shunt::router {
namespace {

using mysql::Token;

bool is_unnamed_item(const mysql::Select& select, mysql::Span span) {
  const auto item = std::ranges::lower_bound(
      select.items, span.begin, {}, [](const mysql::Expr& each) { return each.span.begin; });
  return item != select.items.end() && item->span.begin == span.begin &&
         item->span.end == span.end && select.aliases[item - select.items.begin()].empty();
}

}  // namespace

Query::Query(std::string sql, mysql::SqlMode quoting)
    : sql_(std::move(sql)),
      quoting_(quoting),
      tokens_(tokenize(sql_, quoting, 3 * kLongestRequest)) {
  if (tokens_.size() > 1 && tokens_[tokens_.size() - 2].key == ";") {
    tokens_.pop_back();
    sql_.resize(tokens_.back().span.begin);
    tokens_.back() = {Token::Kind::kEnd, {sql_.size(), sql_.size()}};
  }
  if (std::ranges::any_of(tokens_, [](const Token& token) { return token.key == ";"; })) {
    throw PreconditionError("give one statement at a time, or connect with multi-statements on");
  }
  if (tokens_.front().key == "local") {
    local_ = true;
    sql_.replace(tokens_.front().span.begin, 5, 5, ' ');
    tokens_.erase(tokens_.begin());
    if (!is_select()) throw PreconditionError("LOCAL goes only before SELECT");
  }
  if (!handles_rows()) return;
  try {
    tree_ = parse_application_statement(sql_, tokens_, quoting);
  } catch (const mysql::NestingDepthError&) {
    throw;
  } catch (const PreconditionError& error) {
    complaint_ = error.what();
  }
}

bool Query::calls(std::string_view function) const {
  return std::ranges::adjacent_find(tokens_, [&](const Token& name, const Token& next) {
           return next.key == "(" && name.key == function;
         }) != tokens_.end();
}

std::optional<Query> Query::with_facts(const Facts& facts) const {
  std::vector<mysql::TextEdit> splices;
  for (size_t i = 0; i + 1 < tokens_.size(); ++i) {
    const Token& token = tokens_[i];
    const bool called = tokens_[i + 1].key == "(" && tokens_[i + 2].key == ")";
    if (!called && token.kind != Token::Kind::kVariable) continue;
    const std::string name = replace_all(to_lowercase(token.text), "session.", "");
    std::string value;
    if (is_in_word_list(name, "last_insert_id @@last_insert_id @@identity")) {
      value = std::to_string(facts.last_insert_id);
    }
    if (name == "row_count") value = std::to_string(facts.row_count);
    if (name == "connection_id") value = std::to_string(facts.connection_id);
    if (value.empty() || (i > 0 && is_in_word_list(tokens_[i - 1].key, ". set"))) continue;
    const mysql::Span span{token.span.begin, tokens_[called ? i + 2 : i].span.end};
    if (tree_ && is_unnamed_item(tree_->row_source, span))
      value += " AS " + mysql::quote_identifier(span.get_text(sql_));
    splices.push_back({span, " " + value + " "});
  }
  if (splices.empty()) return std::nullopt;
  Query result = with_text(apply_edits(sql_, {0, sql_.size()}, splices));
  result.local_ = local_;
  return result;
}

Query Query::with_values(const StatementParameters& parameters) const {
  std::set<size_t> counts;
  if (tree_) {
    mysql::Visitor{.on_select = [&](const mysql::Select& select, int) {
      for (const auto& count : {select.limit, select.offset}) {
        if (count) counts.insert(count->span.begin);
      }
      for (const auto* keys : {&select.group_by, &select.order_by}) {
        for (const mysql::Expr& key : *keys) {
          if (key.strip_parentheses().kind != mysql::Expr::Kind::kParameter) continue;
          throw PreconditionError(
              "across shards, a parameter cannot stand by itself in GROUP BY or ORDER BY");
        }
      }
    }}.visit_tree(*tree_);
  }
  std::vector<mysql::TextEdit> splices;
  for (const Token& token : tokens_) {
    if (token.key != "?") continue;
    if (splices.size() == parameters.size()) throw PreconditionError("a ? has no value");
    std::string value = parameters.to_sql_literal(splices.size(), quoting_);
    // Drivers send a count of rows as a float or as a text, too.
    const auto count = counts.contains(token.span.begin)
                           ? sharding::Decimal::parse(replace_all(value, "'", ""))
                           : std::nullopt;
    splices.push_back({token.span, " " + (count ? count->to_string() : value) + " "});
  }
  return with_text(apply_edits(sql_, {0, sql_.size()}, splices));
}

bool Query::take_numbers(std::string_view sql) {
  if (sql.size() != sql_.size() || !tree_ || local_) return false;
  auto is_digits = [](std::string_view text) {
    return std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; });
  };
  auto is_same = [&](mysql::Span span) { return span.get_text(sql) == span.get_text(sql_); };
  size_t from = 0;
  for (const Token& token : tokens_) {
    if (token.kind != Token::Kind::kNumber || !is_digits(token.text)) continue;
    if (!is_same({from, token.span.begin}) || !is_digits(token.span.get_text(sql))) return false;
    from = token.span.end;
  }
  if (!is_same({from, sql.size()})) return false;
  sql_ = sql;
  tree_->text = sql.substr(0, tree_->text.size());
  for (Token& token : tokens_) {
    if (token.kind == Token::Kind::kNumber) token.text = token.span.get_text(sql);
  }
  return true;
}

const Query& RecentQueries::read(std::string sql, mysql::SqlMode quoting) {
  constexpr size_t kMostKnown = 12;
  for (Query& known : known_) {
    if (known.quoting() == quoting && known.take_numbers(sql)) return known;
  }
  if (known_.size() < kMostKnown) return known_.emplace_back(std::move(sql), quoting);
  return known_[next_++ % kMostKnown] = Query(std::move(sql), quoting);
}

std::vector<std::string> Query::split(std::string_view sql, mysql::SqlMode quoting) {
  std::vector<std::string> statements;
  size_t begin = 0;
  bool empty = true;
  for (const Token& token : tokenize(sql, quoting, kLongestRequest)) {
    const bool ends = token.key == ";" || token.kind == Token::Kind::kEnd;
    if (ends && !empty) statements.emplace_back(sql.substr(begin, token.span.begin - begin));
    if (ends) begin = token.span.end;
    empty = ends;
  }
  if (statements.empty()) statements.emplace_back();
  return statements;
}

}  // namespace shunt::router
