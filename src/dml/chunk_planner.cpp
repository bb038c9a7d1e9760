#include "dml/chunk_planner.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "base/strings.h"
#include "dml/safety_checks.h"

namespace shunt::dml {
namespace {

using namespace mysql;

// A DELETE is chunked by a time column if its WHERE clause limits that column's range to less than
// this fraction of the rows of the default plan.
constexpr double kMaxTimePlanRowFraction = 0.1;

class ChunkPlanner {
 public:
  ChunkPlanner(ConnectionPool& pool, const StatementInfo& statement_info, const Rewriter& rewriter,
               const DmlOptions& options)
      : pool_(pool),
        statement_info_(statement_info),
        rewriter_(rewriter),
        options_(options),
        table_(statement_info.chunked_table) {
    for (ChunkKey& key : ChunkKey::list_candidates(table_)) {
      auto mutable_column = std::ranges::find_if(
          key.columns, [&](auto& column) { return may_change_column(statement_info, column); });
      if (mutable_column != key.columns.end()) {
        mutable_column_name_ = mutable_column->name;
        key.is_unique = false;
        key.columns.erase(mutable_column, key.columns.end());
      }
      if (!key.columns.empty()) usable_keys_.push_back(std::move(key));
    }
    std::ranges::stable_partition(usable_keys_, &ChunkKey::is_unique);
  }

  ChunkPlan choose_plan() const {
    const bool is_time_based = options_.chunk_method == ChunkMethod::kTimeInterval ||
                               options_.has_time_bounds() || !options_.time_column.empty();
    const bool is_id_based = options_.has_id_bounds() || !options_.savepoint.empty() ||
                             options_.chunk_method == ChunkMethod::kIdRange;
    if (is_time_based && (is_id_based || options_.chunk_method == ChunkMethod::kIndexScan)) {
      throw PreconditionError(
          "conflicting chunking options; specify either id bounds with --by id, or time bounds "
          "with --by time");
    }
    if (is_time_based) return build_time_plan(find_time_key());
    if (usable_keys_.empty()) throw_missing_index("an index on full columns");

    ChunkPlan chunk_plan =
        is_id_based ? build_plan(find_id_key(), get_id_range()) : build_plan(usable_keys_.front());
    chunk_plan.method = options_.chunk_method.value_or(chunk_plan.get_id_density() >= kMinIdDensity
                                                           ? ChunkMethod::kIdRange
                                                           : ChunkMethod::kIndexScan);
    // Only a DELETE is chunked by time automatically. Clients may update a row's time column, so
    // the job could visit that row twice, which is harmless only for a DELETE.
    if (options_.chunk_method || is_id_based ||
        !statement_info_.has_verb(Statement::Verb::kDelete) ||
        find_ordering_reason(statement_info_))
      return chunk_plan;
    for (const ChunkKey& key : usable_keys_) {
      if (!key.columns.front().is_temporal() ||
          rewriter_.extract_range_predicate(key.columns.front()).empty())
        continue;
      ChunkPlan time_plan = build_time_plan(key);
      if (static_cast<double>(time_plan.estimated_row_count) <
          kMaxTimePlanRowFraction * static_cast<double>(chunk_plan.estimated_row_count))
        return time_plan;
    }
    return chunk_plan;
  }

 private:
  [[noreturn]] void throw_missing_index(const std::string& required_index) const {
    if (mutable_column_name_.empty()) {
      throw PreconditionError("table {} cannot be split into chunks without {}; add one",
                              table_.name.to_string(), required_index);
    }
    throw PreconditionError(
        "the statement can change {}, so rows would move between chunks; table {} requires {} that "
        "the statement does not modify",
        mutable_column_name_, table_.name.to_string(), required_index);
  }

  IndexScanner make_index_scanner(const ChunkKey& key) const {
    return {pool_, table_.name, key, statement_info_.get_chunked_table_ref().alias};
  }

  // Returns a plan over `range` of `key`. The range is narrowed to the last existing row, so that
  // concurrent inserts cannot extend the job indefinitely.
  ChunkPlan build_plan(const ChunkKey& key, const KeyRange& range = {}) const {
    const std::string predicate_sql = rewriter_.extract_range_predicate(key.columns.front());
    ChunkPlan chunk_plan{.key = key,
                         .range = make_index_scanner(key).narrow_range(
                             range, predicate_sql.empty() ? "TRUE" : predicate_sql)};
    chunk_plan.estimated_row_count = make_index_scanner(key).estimate_row_count(chunk_plan.range);
    return chunk_plan;
  }

  // Returns the key that id bounds refer to. As in tidb-toolkit, this is the primary key if it is a
  // single integer column, and the TiDB row id otherwise.
  ChunkKey find_id_key() const {
    const Index* primary_key = table_.get_primary_key();
    const bool is_integer_primary_key =
        primary_key != nullptr && primary_key->columns.size() == 1 &&
        table_.find_column(primary_key->columns.front())->is_integer() &&
        (!table_.has_row_id ||
         is_in_word_list(table_.find_column(primary_key->columns.front())->type, "int bigint"));
    auto key = std::ranges::find(usable_keys_, is_integer_primary_key ? "PRIMARY" : "",
                                 &ChunkKey::index_name);
    if (key == usable_keys_.end()) throw_missing_index("a single-column integer primary key");
    return *key;
  }

  KeyRange get_id_range() const {
    KeyRange range;
    const std::string& first_id =
        options_.savepoint.empty() ? options_.from_id : options_.savepoint;
    if (!first_id.empty()) range.lower_bound = {{first_id}, false};
    if (!options_.to_id.empty()) range.upper_bound = {{options_.to_id}, true};
    return range;
  }

  ChunkKey find_time_key() const {
    const std::string& column_name = options_.time_column;
    const Column* time_column = table_.find_column(column_name);
    if (!column_name.empty() && (time_column == nullptr || (!time_column->is_temporal() &&
                                                            !time_column->is_exact_numeric()))) {
      throw PreconditionError(
          "table {} has no date, time or numeric column {}; check --time-column",
          table_.name.to_string(), column_name);
    }
    std::vector<ChunkKey> candidate_keys;
    for (const ChunkKey& key : usable_keys_) {
      const Column& first_column = key.columns.front();
      if (column_name.empty() ? first_column.is_temporal() : first_column.name == time_column->name)
        candidate_keys.push_back(key);
    }
    if (candidate_keys.empty())
      throw_missing_index("an index that begins with " +
                          (column_name.empty() ? "a time column" : column_name));
    for (const ChunkKey& key : candidate_keys) {
      if (key.columns.front().name == candidate_keys.front().columns.front().name) continue;
      throw PreconditionError(
          "table {} has multiple indexed time columns; select one with --time-column",
          table_.name.to_string());
    }
    return candidate_keys.front();
  }

  // Returns `key` extended by the primary key columns, which a secondary index contains implicitly.
  // This allows rows with the same timestamp to be split across chunks.
  ChunkKey append_primary_key(ChunkKey key) const {
    auto primary_key = std::ranges::find(usable_keys_, "PRIMARY", &ChunkKey::index_name);
    const Index& index = *std::ranges::find(table_.indexes, key.index_name, &Index::name);
    if (index.is_unique || index.columns.size() != key.columns.size() || table_.has_row_id ||
        primary_key == usable_keys_.end() || !primary_key->is_unique) {
      return key;
    }
    for (const Column& column : primary_key->columns) {
      if (!std::ranges::contains(index.columns, column.name)) key.columns.push_back(column);
    }
    key.is_unique = true;
    return key;
  }

  ChunkPlan build_time_plan(const ChunkKey& key) const {
    const Column& column = key.columns.front();
    const int fractional_digits = column.is_temporal() ? 0 : detect_precision(key);
    auto make_key_bound = [&](const DateTime& timestamp, bool is_after_value) -> KeyBound {
      if (!column.is_temporal()) {
        return {{pool_
                     .execute(std::format("SELECT {} * 1{:0<{}}",
                                          format_decimal_seconds(timestamp.to_unix_time()), "",
                                          fractional_digits))
                     .get_string()},
                is_after_value};
      }
      if (!timestamp.utc_offset) return {{timestamp.to_string()}, is_after_value};
      throw PreconditionError(
          "column {} is interpreted in the server's time zone; specify the time bounds without a "
          "UTC offset",
          column.name);
    };
    KeyRange range;
    if (options_.has_time_bounds() && column.is_nullable) range.lower_bound = {{Value()}, true};
    if (options_.from_time) range.lower_bound = make_key_bound(*options_.from_time, false);
    if (options_.to_time) range.upper_bound = make_key_bound(*options_.to_time, true);
    ChunkPlan chunk_plan = build_plan(append_primary_key(key), range);
    chunk_plan.method = ChunkMethod::kTimeInterval;
    chunk_plan.interval =
        options_.max_task_interval.count() * std::llround(std::pow(10, fractional_digits));
    return chunk_plan;
  }

  // Returns the number of fractional-second digits in the numeric first column of `key`. Validates
  // --precision against the stored values, because with a wrong precision a time bound would match
  // all rows or none.
  int detect_precision(const ChunkKey& key) const {
    const KeyRange value_range = make_index_scanner(key).narrow_range({{{"1"}, false}});
    if (value_range.empty()) return options_.fractional_digits.value_or(0);
    std::optional<int> detected_digits;
    for (const KeyBound* bound : {&value_range.lower_bound, &value_range.upper_bound}) {
      for (int fractional_digits : {0, 3, 6, 9}) {
        const double seconds = std::stod(*bound->values.front()) / std::pow(10, fractional_digits);
        // Unix times in this range correspond to the years 1973 to 5138.
        if (seconds >= 1e8 && seconds < 1e11) detected_digits = fractional_digits;
      }
    }
    if (options_.has_time_bounds() &&
        (detected_digits ? options_.fractional_digits.value_or(*detected_digits) != *detected_digits
                         : !options_.fractional_digits)) {
      throw PreconditionError(
          "column {} contains values such as {}, which {}; specify the correct --precision",
          key.columns.front().name, *value_range.upper_bound.values.front(),
          detected_digits ? std::format("have {} fractional-second digits", *detected_digits)
                          : "are not plausible Unix timestamps");
    }
    return options_.fractional_digits.value_or(detected_digits.value_or(0));
  }

  ConnectionPool& pool_;
  const StatementInfo& statement_info_;
  const Rewriter& rewriter_;
  const DmlOptions& options_;
  const Table& table_;
  // The table's keys, each truncated before the first column that the statement can modify.
  std::vector<ChunkKey> usable_keys_;
  // The name of a key column that the statement can modify, for error messages. Empty if there is
  // none.
  std::string mutable_column_name_;
};

}  // namespace

ChunkPlan plan_chunks(ConnectionPool& pool, const StatementInfo& statement_info,
                      const Rewriter& rewriter, const DmlOptions& options) {
  return ChunkPlanner(pool, statement_info, rewriter, options).choose_plan();
}

}  // namespace shunt::dml
