#include "clickhouse/swap/query_monitor.h"

#include <algorithm>
#include <format>

#include "base/parallel.h"

namespace shunt::clickhouse {
namespace {

// Returns the longest run of identifier characters in `table_name`. That substring appears in a
// query's text regardless of how the name is quoted.
std::string find_longest_word(const std::string& table_name) {
  std::string longest_word;
  std::string current_word;
  for (unsigned char character : table_name) {
    current_word = std::isalnum(character) != 0 || character == '_'
                       ? current_word + static_cast<char>(character)
                       : "";
    if (current_word.size() > longest_word.size()) longest_word = current_word;
  }
  return longest_word;
}

double to_seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace

QueryMonitor::QueryMonitor(const Table& table, const std::set<std::string>& table_names,
                           milliseconds reader_timeout)
    : servers_(table.get_nodes().begin(), table.get_nodes().end()),
      reader_timeout_(reader_timeout) {
  const Server& seed = table.cluster->get_seed();
  if (std::ranges::count(servers_, seed.get_name(), &Server::get_name) == 0)
    servers_.push_back(&seed);
  // system.processes truncates long query texts, so those are assumed to reference the table.
  table_reference_condition_ = std::format(
      "(length(query) >= 9000 OR match(query, {}) AND positionCaseInsensitive(query, 'select') > 0)"
      " AND NOT startsWith(query_id, 'shunt-') AND NOT startsWith(initial_query_id, 'shunt-')",
      quote_literal("(^|\\W)(" + join_strings(table_names, "|", find_longest_word) + ")(\\W|$)"));
}

std::optional<std::string> QueryMonitor::find_query(Clock::time_point cutoff_time,
                                                    const std::string& condition) const {
  std::vector<std::optional<std::string>> descriptions(servers_.size());
  run_in_parallel(servers_.size(), [&](size_t i) {
    servers_[i]->query_rows(
        std::format(
            "SELECT query_id, user FROM system.processes WHERE elapsed >= {:.3f} AND {} AND {}"
            " LIMIT 1",
            to_seconds(Clock::now() - cutoff_time) - 0.001, condition, table_reference_condition_),
        [&](Row row) {
          std::string query_id = row.read_string();
          descriptions[i] = std::format("query {} of user {} on {}", query_id, row.read_string(),
                                        servers_[i]->get_name());
        });
  });
  return *std::ranges::max_element(descriptions);
}

void QueryMonitor::wait_for_running_queries() const {
  auto start_time = Clock::now();
  std::string recent_query_condition = std::format("elapsed < {:.3f}", to_seconds(reader_timeout_));
  wait_until([&] { return !find_query(start_time, recent_query_condition); }, reader_timeout_);
}

std::optional<std::string> QueryMonitor::find_query_started_before(
    Clock::time_point cutoff_time) const {
  return find_query(cutoff_time, "1");
}

QueryMonitor::ClockRange QueryMonitor::read_clocks() const {
  std::vector<int64_t> times_ms(servers_.size());
  run_in_parallel(servers_.size(), [&](size_t i) {
    times_ms[i] =
        static_cast<int64_t>(servers_[i]->query_uint64("SELECT toUnixTimestamp64Milli(now64(3))"));
  });
  auto [min_time_ms, max_time_ms] = std::ranges::minmax(times_ms);
  return {min_time_ms, max_time_ms};
}

void QueryMonitor::wait_for_clocks(int64_t switch_time) const {
  auto deadline = Clock::now() + reader_timeout_ + std::chrono::seconds(2);
  for (int64_t remaining_ms = 0;
       (remaining_ms = switch_time * 1000 - read_clocks().min_time_ms) > 0 &&
       Clock::now() < deadline;) {
    sleep_for(std::min<Clock::duration>(milliseconds(remaining_ms), deadline - Clock::now()));
  }
}

}  // namespace shunt::clickhouse
