#include "router/planner/ordered.h"

#include <format>

#include "base/strings.h"
#include "router/planner/probe.h"
#include "router/planner/sort_key.h"

namespace shunt::router {
namespace {

using mysql::Expr;

// One shard's rows.
struct Source {
  BackendConnection* link = nullptr;
  std::vector<Field> fields;
  std::string_view row;
  std::vector<Cell> cells;
  std::vector<std::string> keys;
};

class OrderedMerge : public Merge {
 public:
  OrderedMerge(const Outputs& outputs, BackendConnection& link)
      : names_(outputs.scatter().fields), offset_(outputs.offset()), limit_(outputs.limit()) {
    const mysql::Select& query = outputs.query();
    const auto terms = outputs.order();
    const std::vector<Sample> samples = sample(outputs, terms, link);
    std::vector<mysql::TextEdit> splices;
    for (size_t i = 0; i < terms.size(); ++i) {
      const Expr& expr = *terms[i].expr;
      if (contains_expression(
              expr, [](auto& part) { return part.is_call_to(mysql::kVolatileFunctions); })) {
        if (!expr.is_call_to("rand") || terms[i].place == Outputs::Place::kItem) {
          throw PreconditionError(
              "across shards, of what changes with each call only RAND() can order rows");
        }
        splices.push_back({expr.span, probed_name(keys_.size())});
      }
      add_keys(outputs.sql(expr, terms[i].place), samples[i], terms[i],
               outputs.scatter().catalog.server_release.is_mariadb);
    }
    splices.insert(splices.begin(), {{query.items_end, query.items_end}, hidden_});
    if (query.has_limit) splices.push_back({query.limit_span, outputs.shard_limit()});
    const std::string& text = outputs.scatter().statement.text;
    sql_ = apply_edits(text, {0, text.size()}, splices);
  }

  std::string shard_sql() const override { return sql_; }
  std::string description() const override {
    return keys_.empty() ? "rows joined end to end" : "rows merged in order";
  }

  uint16_t run(std::span<BackendConnection* const> links, RowEncoding encoding,
               ResponseWriter& reply) override {
    encoding_ = encoding;
    for (BackendConnection* link : links) link->send_request(sql_, encoding);
    std::vector<Source> sources;
    for (auto& head : read_heads(links))
      sources.push_back({links[sources.size()], std::move(head)});
    fields_ = sources.front().fields;
    shown_ = fields_.size() - keys_.size();
    widen_integers(sources);
    check_plain_keys();
    for (size_t i = 0; i < std::min(names_.size(), shown_); ++i)
      fields_[i].copy_names_from(names_[i]);
    reply.write_header(std::span(fields_).first(shown_));
    if (keys_.empty()) {
      for (Source& source : sources) {
        while (advance(source)) pass_on(source, reply);
      }
    } else {
      interleave(sources, reply);
    }
    return warnings_of(links);
  }

 private:
  // Numbers and dates in plain columns need no question to a server.
  static std::vector<Sample> sample(const Outputs& outputs, std::span<const Outputs::Term> terms,
                                    BackendConnection& link) {
    std::vector<Sample> known;
    std::vector<std::string> items;
    for (const auto& [expr, place, descending] : terms) {
      items.push_back(outputs.sql(*expr, place) + " AS " + probed_name(items.size()));
      const mysql::Column* column = outputs.column(*expr);
      if (column == nullptr) continue;
      if (column->is_exact_numeric()) known.push_back({{.type = FieldType::kDecimal}});
      if (is_in_word_list(column->type, "date datetime"))
        known.push_back({{.type = FieldType::kDate}});
    }
    if (known.size() == terms.size()) return known;
    const std::string groups = join_strings(
        outputs.groups(), ", ", [&](const Expr* each) { return outputs.text(each->span); });
    return probe(link,
                 "SELECT " + join_strings(items, ", ") + outputs.source(false) +
                     (groups.empty() ? "" : " GROUP BY " + groups),
                 items.size());
  }

  void add_keys(const std::string& sql, const Sample& sample, const Outputs::Term& term,
                bool mariadb) {
    using Family = Sample::Family;
    using Kind = SortKey::Kind;
    auto add = [&](Kind kind, std::string_view form, std::string padding = {}) {
      hidden_ += std::format(", {} AS {} ", std::vformat(form, std::make_format_args(sql)),
                             probed_name(keys_.size()));
      keys_.push_back({kind, term.descending, std::move(padding)});
    };
    switch (sample.family(term.expr->kind == Expr::Kind::kColumn)) {
      case Family::kInteger:
      case Family::kDecimal:
        return add(Kind::kDecimal, "{}");
      case Family::kFloat:  // As text, a FLOAT has too few digits.
        return add(Kind::kDouble, "({}) + 0e0");
      case Family::kDate:
        return add(Kind::kBytes, "{}");
      case Family::kTime:
        return add(Kind::kDecimal, "({}) + 0.0");
      case Family::kTimestamp:
        return add(Kind::kDecimal, kAsInstant);
      case Family::kEnum:
      case Family::kBit:
        return add(Kind::kDecimal, "CAST({} AS UNSIGNED)");
      case Family::kText:
        if (!sample.has_text_order()) break;
        if (sample.space.size() <= 3 && !has_levels(sample, mariadb)) {
          return add(Kind::kBytes, "WEIGHT_STRING({})", sample.space);
        }
        if (!has_levels(sample, mariadb)) break;
        // Each level is compared and padded by itself. A space has the lowest accent and case.
        add(Kind::kBytes, "WEIGHT_STRING({} LEVEL 1)", sample.space.substr(0, 2));
        if (!sample.collation.contains("_ai_")) {
          add(Kind::kBytes, "WEIGHT_STRING({} LEVEL 2)",
              from_hex(sample.space.empty() ? "" : "0020"));
        }
        if (sample.collation.ends_with("_cs")) {
          add(Kind::kBytes, "WEIGHT_STRING({} LEVEL 3)",
              from_hex(sample.space.empty() ? "" : "0002"));
        }
        return;
      case Family::kOther:
        break;
    }
    throw PreconditionError("across shards, rows cannot be ordered by the type or collation of {}",
                            sql);
  }

  static bool has_levels(const Sample& sample, bool mariadb) {
    return mariadb && sample.collation.contains("_uca1400_") &&
           !sample.collation.ends_with("_ai_ci");
  }

  // A column may have been altered since the router last read its type.
  void check_plain_keys() const {
    for (size_t i = 0; i < keys_.size(); ++i) {
      const Field& field = fields_[shown_ + i];
      constexpr uint16_t kBinary = 63;
      if (field.type > FieldType::kDecimal &&
          (keys_[i].kind != SortKey::Kind::kBytes || field.charset != kBinary)) {
        throw RetryableError("a column to order by has just changed its type; try again");
      }
    }
  }

  void widen_integers(std::span<const Source> sources) {
    for (size_t i = 0; i < shown_; ++i) {
      auto differs = [&](const Source& each) { return each.fields[i].type != fields_[i].type; };
      if (!is_integer(fields_[i].type) || std::ranges::none_of(sources, differs)) continue;
      fields_[i].type = FieldType::kLongLong;
      widens_ = encoding_ == RowEncoding::kBinary;
    }
  }

  void pass_on(const Source& source, ResponseWriter& reply) {
    if (!counts()) return;
    const std::string_view row =
        truncate_row(source.row, source.cells, shown_, encoding_, scratch_);
    if (!widens_) return reply.write_row(row);
    reply.write_row(widen_row(row, std::span(source.fields).first(shown_), fields_));
  }

  // Whether the next row is past the offset and within the limit.
  bool counts() {
    ++seen_;
    return seen_ > offset_ && seen_ - offset_ <= limit_;
  }

  int compare(const std::vector<std::string>& one, const std::vector<std::string>& other) const {
    for (size_t i = 0; i < keys_.size(); ++i) {
      if (const int order = keys_[i].compare(one[i], other[i]); order != 0) return order;
    }
    return 0;
  }

  bool advance(Source& source) {
    const auto row = source.link->read_row();
    if (!row) return false;
    source.row = *row;
    split_row(*row, source.fields, encoding_, source.cells);
    previous_.swap(source.keys);
    source.keys.resize(keys_.size());
    for (size_t i = 0; i < keys_.size(); ++i) {
      keys_[i].encode(source.cells[shown_ + i], source.fields[shown_ + i], encoding_,
                      source.keys[i]);
    }
    if (!previous_.empty() && compare(previous_, source.keys) > 0) {
      throw PreconditionError(
          "a shard's rows are not in the order asked for, so they cannot be merged; if "
          "long texts begin alike, raise max_sort_length");
    }
    return true;
  }

  void interleave(std::span<Source> sources, ResponseWriter& reply) {
    std::vector<Source*> heap;
    for (Source& source : sources) {
      if (advance(source)) heap.push_back(&source);
    }
    auto later = [&](const Source* one, const Source* other) {
      const int order = compare(one->keys, other->keys);
      return order != 0 ? order > 0 : one > other;
    };
    std::ranges::make_heap(heap, later);
    while (!heap.empty()) {
      std::ranges::pop_heap(heap, later);
      Source& next = *heap.back();
      pass_on(next, reply);
      if (advance(next)) {
        std::ranges::push_heap(heap, later);
      } else {
        heap.pop_back();
      }
    }
  }

  const std::vector<Field> names_;
  const uint64_t offset_;
  const uint64_t limit_;
  std::string hidden_;  // The items that give the keys.
  std::vector<SortKey> keys_;
  std::string sql_;

  RowEncoding encoding_ = RowEncoding::kText;
  std::vector<Field> fields_;
  size_t shown_ = 0;
  bool widens_ = false;
  uint64_t seen_ = 0;
  std::string scratch_;
  std::vector<std::string> previous_;
};

}  // namespace

std::unique_ptr<Merge> plan_ordered(const Outputs& outputs, BackendConnection& link) {
  return std::make_unique<OrderedMerge>(outputs, link);
}

}  // namespace shunt::router
