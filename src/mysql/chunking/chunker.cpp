#include "mysql/chunking/chunker.h"

#include <cmath>
#include <format>
#include <ranges>

#include "base/json.h"
#include "base/strings.h"
#include "base/units.h"
#include "mysql/schema/value_encoding.h"

namespace shunt::mysql {
namespace {

// Int128 represents every signed or unsigned 64-bit ID, and the difference of any two.
using Int128 = __int128;

Int128 parse_id(const KeyBound& bound) {
  const std::string& digits = bound.values.at(0).value();
  return digits.starts_with('-') ? Int128{std::stoll(digits)} : Int128{std::stoull(digits)};
}

}  // namespace

NLOHMANN_JSON_SERIALIZE_ENUM(ChunkMethod, {{ChunkMethod::kIndexScan, "key"},
                                           {ChunkMethod::kIdRange, "id"},
                                           {ChunkMethod::kTimeInterval, "time"}})

std::string ChunkPlan::to_json() const {
  const auto column_names =
      key.columns | std::views::transform(&Column::name) | std::ranges::to<std::vector>();
  return nlohmann::json{{"way", method},
                        {"index", key.index_name},
                        {"columns", column_names},
                        {"unique", key.is_unique},
                        {"signature", key.get_signature()},
                        {"from", range.lower_bound.to_json()},
                        {"to", range.upper_bound.to_json()},
                        {"rows", estimated_row_count},
                        {"interval", interval}}
      .dump();
}

ChunkPlan ChunkPlan::parse(std::string_view text, const Table& table) {
  const auto json = nlohmann::json::parse(text);
  auto get_field = [&](const char* name) { return json.at(name).get<std::string>(); };
  ChunkPlan chunk_plan{json.at("way"),
                       {get_field("index"), {}, json.at("unique")},
                       {KeyBound::parse(get_field("from")), KeyBound::parse(get_field("to"))},
                       json.at("rows"),
                       json.at("interval")};
  for (const auto& name : json.at("columns")) {
    if (const Column* column = table.find_column(name.get<std::string>())) {
      chunk_plan.key.columns.push_back(*column);
    }
  }
  if (chunk_plan.key.get_signature() != get_field("signature")) {
    throw PreconditionError(
        "the chunk key of {} was altered after this job started, so its checkpoint no longer "
        "identifies the processed rows. The original key was {}",
        table.name.to_string(), get_field("signature"));
  }
  return chunk_plan;
}

double ChunkPlan::get_id_density() const {
  if (range.empty() || !key.is_integer_id()) return 0;
  const auto id_count =
      static_cast<double>(parse_id(range.upper_bound) - parse_id(range.lower_bound) + 1);
  return std::min(1.0, static_cast<double>(estimated_row_count) / id_count);
}

std::string ChunkPlan::to_string() const {
  const std::string method_description = method == ChunkMethod::kIdRange ? "by ranges of "
                                         : method == ChunkMethod::kIndexScan
                                             ? "by index scan of "
                                             : std::format("by time, in steps of {} of ", interval);
  if (range.empty()) return method_description + key.to_string() + "; no row is in range";
  return std::format("{}{}, from {} to {}", method_description, key.to_string(),
                     key.format_bound(range.lower_bound), key.format_bound(range.upper_bound));
}

IndexScanner::IndexScanner(ConnectionPool& pool, TableName table, ChunkKey key,
                           const std::string& alias)
    : pool_(pool),
      key_(std::move(key)),
      qualifier_(std::move(table)),
      table_reference_(std::format("{}{} {}", qualifier_.to_sql(),
                                   alias.empty() ? "" : " AS " + quote_identifier(alias),
                                   key_.build_index_hint())) {
  if (!alias.empty()) qualifier_ = {"", alias};
}

std::optional<KeyBound> IndexScanner::find_key(const KeyRange& range, const std::string& filter,
                                               bool is_descending, uint64_t row_offset,
                                               const QueryLimits& limits) const {
  QueryResult result =
      pool_.execute(std::format("SELECT {} FROM {} WHERE {} AND ({}) ORDER BY {} LIMIT 1 OFFSET {}",
                                key_.build_select_list(qualifier_), table_reference_,
                                key_.build_range_condition(range, qualifier_), filter,
                                key_.build_order_by_list(qualifier_, is_descending), row_offset),
                    limits);
  if (result.rows.empty()) return std::nullopt;
  return KeyBound{std::move(result.rows.front()), true};
}

std::optional<KeyBound> IndexScanner::find_nth_key(const KeyRange& range, uint64_t row_offset,
                                                   const QueryLimits& limits) const {
  return find_key(range, "TRUE", false, row_offset, limits);
}

std::optional<KeyBound> IndexScanner::find_last_key(const KeyRange& range,
                                                    const std::string& filter,
                                                    const QueryLimits& limits) const {
  return find_key(range, filter, true, 0, limits);
}

KeyRange IndexScanner::narrow_range(const KeyRange& range, const std::string& filter) const {
  auto first_key = find_key(range, filter, false, 0, {});
  if (!first_key) return {{}, {}};
  const KeyBound lower_bound{first_key->values, false};
  // The search for the last key starts at `lower_bound`, so that concurrent writes cannot invert
  // the range.
  return {lower_bound,
          find_last_key({lower_bound, range.upper_bound}, filter).value_or(*first_key)};
}

uint64_t IndexScanner::count_rows(const KeyRange& range, const QueryLimits& limits) const {
  return pool_
      .execute(std::format("SELECT COUNT(*) FROM {} WHERE {}", table_reference_,
                           key_.build_range_condition(range, qualifier_)),
               limits)
      .get_uint64();
}

uint64_t IndexScanner::estimate_row_count(const KeyRange& range) const {
  if (range.empty()) return 0;
  // With FORCE INDEX, MySQL skips index dives and estimates one row for any range.
  const std::string table_reference =
      replace_all(table_reference_, " FORCE INDEX (", " USE INDEX (");
  auto explain_row_count = [&](const KeyRange& subrange) {
    const QueryResult plan = pool_.execute(
        std::format("EXPLAIN FORMAT = TRADITIONAL SELECT 1 FROM {} WHERE {}", table_reference,
                    key_.build_range_condition(subrange, qualifier_)));
    // The scan operator is the last row of a TiDB execution plan.
    const size_t last_row_index = plan.rows.size() - 1;
    return std::strtoull(
        (plan.get_string(last_row_index, "rows") + plan.get_string(last_row_index, "estRows"))
            .c_str(),
        nullptr, 10);
  };
  // InnoDB caps a range estimate at half of the table, so a large range is estimated by subtracting
  // the rows outside it from the total.
  const uint64_t table_row_count = explain_row_count({});
  const uint64_t inside_row_count = explain_row_count(range);
  if (inside_row_count < table_row_count / 3) return inside_row_count;
  const uint64_t outside_row_count =
      explain_row_count({{}, range.lower_bound}) + explain_row_count({range.upper_bound});
  return std::max(inside_row_count, table_row_count - std::min(table_row_count, outside_row_count));
}

Chunker::SplitPoint Chunker::find_chunk_end(const KeyRange& range, uint64_t row_count,
                                            const QueryLimits& limits,
                                            uint64_t max_row_count) const {
  if (chunk_plan_.method == ChunkMethod::kIdRange)
    return find_id_chunk_end(range, row_count, limits, max_row_count);
  auto end_bound = index_scanner_.find_nth_key(range, row_count - 1, limits);
  if (!end_bound) return {range.upper_bound};
  if (*end_bound == range.lower_bound) {
    throw NonRetryableError(
        "chunking cannot advance: the server returned key {} in a range that starts after that key",
        chunk_plan_.key.format_bound(*end_bound));
  }
  return {*end_bound, row_count};
}

// Starts the chunk at the next existing ID, so a gap of any size costs one index lookup.
Chunker::SplitPoint Chunker::find_id_chunk_end(const KeyRange& range, uint64_t row_count,
                                               const QueryLimits& limits,
                                               uint64_t max_row_count) const {
  auto first_key = index_scanner_.find_nth_key(range, 0, limits);
  if (!first_key) return {range.upper_bound, 0};
  const double density =
      chunk_plan_.get_id_density() < kMinIdDensity ? 1 : chunk_plan_.get_id_density();
  // `density` is an estimated average and this range may have no gaps, so the number of IDs is
  // capped at `max_row_count`.
  const Int128 chunk_id_count =
      std::min<Int128>(std::llround(static_cast<double>(row_count) / density), max_row_count);
  auto estimate_rows = [&](Int128 id_count) {
    return std::max(std::llround(static_cast<double>(id_count) * density), 1LL);
  };
  const Int128 remaining_id_count = parse_id(range.upper_bound) - parse_id(*first_key) + 1;
  if (remaining_id_count <= chunk_id_count)
    return {range.upper_bound, estimate_rows(remaining_id_count)};
  return {{{std::format("{}", parse_id(*first_key) + chunk_id_count - 1)}, true},
          estimate_rows(chunk_id_count)};
}

Chunker::SplitPoint Chunker::find_segment_end(KeyRange range, uint64_t row_count,
                                              const QueryLimits& limits) const {
  if (chunk_plan_.method == ChunkMethod::kTimeInterval)
    range.upper_bound = find_interval_end(range, limits);
  SplitPoint split_point = find_chunk_end(range, row_count, limits);
  if (!split_point.row_count) split_point.row_count = index_scanner_.count_rows(range, limits);
  return split_point;
}

// Returns the end of the interval that starts at the first row of `range`. Periods without rows
// therefore produce no segments.
KeyBound Chunker::find_interval_end(const KeyRange& range, const QueryLimits& limits) const {
  auto first_key = index_scanner_.find_nth_key(range, 0, limits);
  if (!first_key || !first_key->values.front()) return range.upper_bound;
  const Column& column = chunk_plan_.key.columns.front();
  const std::string start_sql =
      build_lossless_literal(column, split_string(*first_key->values.front(), '|').front());
  const std::string end_sql =
      column.is_temporal()
          ? std::format("{} + INTERVAL {} SECOND", start_sql, chunk_plan_.interval)
          : std::format("CAST({} AS DECIMAL(65, 9)) + {}", start_sql, chunk_plan_.interval);
  const std::string filter = std::format("{}.{} < {}", index_scanner_.get_qualifier().to_sql(),
                                         quote_identifier(column.name), end_sql);
  return index_scanner_.find_last_key(range, filter, limits).value_or(range.upper_bound);
}

}  // namespace shunt::mysql
