#include "dml/rewriter.h"

#include "base/strings.h"
#include "dml/safety_checks.h"
#include "mysql/schema/value_encoding.h"

namespace shunt::dml {
namespace {

using namespace mysql;

std::vector<Span> find_clock_call_spans(const Statement& statement) {
  std::vector<Span> spans;
  Visitor{.on_expr = [&](const Expr& expression, int) {
    if (is_clock_call(expression)) spans.push_back(expression.span);
  }}.visit_tree(statement);
  return spans;
}

// Returns `value` as a literal of the clock function's result type, so that `NOW() + 0` and
// comparisons keep their semantics.
std::string format_clock_literal(const std::string& value) {
  const bool has_date = value.contains('-');
  const bool has_time = value.contains(':');
  if (!has_date && !has_time) return build_lossless_literal({.type = "bigint"}, value);
  return (has_date && has_time ? "TIMESTAMP "
          : has_date           ? "DATE "
                               : "TIME ") +
         quote_literal(value);
}

}  // namespace

std::vector<std::string> get_clock_calls(const Statement& statement) {
  std::vector<std::string> clock_call_sql;
  for (Span span : find_clock_call_spans(statement))
    clock_call_sql.emplace_back(span.get_text(statement.text));
  return clock_call_sql;
}

std::string normalize_statement(const Statement& statement, SqlMode quoting,
                                const std::string& database) {
  const std::vector<Token> tokens = tokenize(statement.text, quoting);
  std::string normalized_sql;
  for (size_t i = 0; i + 1 < tokens.size(); ++i) {
    const Token& token = tokens[i];
    if (token.is_identifier() && token.text == database && tokens[i + 1].key == ".") {
      ++i;
    } else {
      normalized_sql += (token.is_identifier() ? to_lowercase(token.text) : token.text) + " ";
    }
  }
  return normalized_sql;
}

Rewriter::Rewriter(const StatementInfo& statement_info,
                   const std::vector<std::string>& clock_values)
    : statement_info_(statement_info) {
  for (Span span : find_clock_call_spans(statement_info.statement)) {
    clock_edits_.push_back(
        {span, "(" + format_clock_literal(clock_values.at(clock_edits_.size())) + ")"});
  }
}

std::string Rewriter::render_span(Span span, std::vector<TextEdit> edits) const {
  edits.append_range(clock_edits_);
  std::erase_if(edits, [&](const TextEdit& edit) {
    return edit.span.begin < span.begin || edit.span.end > span.end;
  });
  return apply_edits(statement_info_.statement.text, span, std::move(edits));
}

std::vector<TextEdit> Rewriter::build_range_edits(const ChunkKey& key,
                                                  const KeyRange& range) const {
  const Select& select = statement_info_.statement.row_source;
  const std::string range_predicate =
      key.build_range_condition(range, statement_info_.get_chunked_table_ref().get_qualifier());
  const Span where_end{select.where_end, select.where_end};
  std::vector<TextEdit> edits = {
      {statement_info_.get_chunked_table_ref().hints_span, " " + key.build_index_hint()}};
  if (select.where) {
    edits.push_back({Span{select.where->span.begin, select.where->span.begin}, "("});
    edits.push_back({where_end, ") AND " + range_predicate});
  } else {
    edits.push_back({where_end, " WHERE " + range_predicate});
  }
  return edits;
}

std::string Rewriter::build_chunk_sql(const ChunkKey& key, const KeyRange& range) const {
  std::vector<TextEdit> edits = build_range_edits(key, range);
  // A single-table DELETE is converted to the multi-table syntax, because only that syntax accepts
  // an index hint and, on some servers, an alias.
  if (auto targets_offset = statement_info_.statement.targets_offset) {
    edits.push_back({Span{*targets_offset, *targets_offset},
                     statement_info_.get_chunked_table_ref().get_qualifier().to_sql() + " "});
  }
  return render_span({0, statement_info_.statement.text.size()}, edits);
}

std::string Rewriter::build_from_where_sql(const ChunkKey& key, const KeyRange& range) const {
  const Select& select = statement_info_.statement.row_source;
  return "FROM " +
         render_span({select.from_span.begin, select.where_end}, build_range_edits(key, range));
}

std::string Rewriter::extract_range_predicate(const Column& column) const {
  const Select& select = statement_info_.statement.row_source;
  // String columns are excluded, because a comparison with a number does not follow their index
  // order.
  if (!select.where || (!column.is_exact_numeric() && !column.is_temporal())) return {};
  auto is_bounded_column = [&](const Expr& expression) {
    return expression.kind == Expr::Kind::kColumn &&
           is_same_identifier(expression.name, column.name) &&
           (expression.qualifier.table.empty()
                ? select.tables.size() == 1
                : statement_info_.get_chunked_table_ref().matches_qualifier(expression.qualifier));
  };
  std::vector<const Expr*> predicates = get_conjuncts(*select.where);
  std::erase_if(predicates, [&](const Expr* predicate) {
    const auto& operands = predicate->operands;
    return predicate->kind != Expr::Kind::kOperator ||
           !is_in_word_list(predicate->name, "= < <= > >= between") ||
           std::ranges::count_if(operands, is_bounded_column) != 1 ||
           std::ranges::count_if(operands, is_constant) + 1 != std::ssize(operands);
  });
  return join_strings(predicates, " AND ",
                      [&](const Expr* predicate) { return render_span(predicate->span); });
}

}  // namespace shunt::dml
