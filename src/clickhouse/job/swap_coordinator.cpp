#include "clickhouse/job/swap_coordinator.h"

#include <algorithm>
#include <atomic>
#include <format>

#include "clickhouse/copy/staging_tables.h"
#include "clickhouse/job/preflight.h"
#include "clickhouse/swap/self_test.h"

namespace shunt::clickhouse {

SwapCoordinator::SwapCoordinator(Table& table, GuardPlan guard_plan, const MoveOptions& options)
    : table_(table),
      guard_plan_(std::move(guard_plan)),
      options_(options),
      table_lock_(table),
      sessions_(table),
      state_store_(table, sessions_, std::string(SwapStateStore::kDefaultViewPrefix)),
      query_monitor_(table, guard_plan_.reader_names, options.reader_timeout),
      online_swap_(
          make_online_swap({table, sessions_, state_store_, query_monitor_, options.should_force},
                           guard_plan_.is_usable)),
      offline_swap_(make_offline_swap(
          {table, sessions_, state_store_, query_monitor_, options.should_force}, rename_mutex_)) {}

bool SwapCoordinator::has_leftover_state(const Table& table) {
  std::atomic<uint64_t> database_count = 0;
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    database_count += node.query_uint64("SELECT count() FROM system.databases WHERE name = " +
                                        quote_literal(table.staging_database));
  });
  return database_count > 0;
}

void SwapCoordinator::recover_swap() {
  if (self_test_future_.valid()) self_test_future_.wait();  // The self-test uses `sessions_`.
  if (std::exchange(is_state_known_, false) && sessions_.are_sessions_open()) {
    is_state_known_ = true;
    return;
  }
  // If another process has used the table, it may have removed the guard.
  if (!sessions_.reopen_sessions(table_lock_)) is_prepared_ = false;
  state_store_.load_state();
  (get_swap_state().is_offline ? offline_swap_ : online_swap_)->recover_swap();
  if (may_have_stale_copies_) drop_staged_copies();
  may_have_stale_copies_ = false;
  is_state_known_ = true;
}

void SwapCoordinator::prepare_table() {
  recover_swap();
  if (is_prepared_) return;
  is_state_known_ = false;
  // A filter in users.xml requires the function before the table is created.
  if (guard_plan_.is_usable) {
    install_guard(table_, {}, sessions_);
  }
  for (const auto& [node, statements] : build_missing_table_statements(table_)) {
    for (const std::string& sql : statements) sessions_.execute_sql(*node, "create", sql);
    table_.local_tables[node->index] = read_local_table(*node, table_.local_name);
  }
  if (guard_plan_.is_usable) install_guard(table_, guard_plan_, sessions_);
  is_state_known_ = is_prepared_ = true;
  has_passed_self_test_ = !guard_plan_.is_usable;
  if (!has_passed_self_test_)
    self_test_future_ = std::async(std::launch::async, [this] { run_self_test(); });
}

void SwapCoordinator::run_self_test() {
  is_state_known_ = false;
  try {
    probe_guard(table_, sessions_, get_swap_state());
  } catch (const PreconditionError&) {
    if (!options_.allow_inexact_reads) throw;
  }
  run_swap_self_test(table_, sessions_, options_);
  is_state_known_ = has_passed_self_test_ = true;
}

void SwapCoordinator::wait_for_self_test() {
  if (self_test_future_.valid()) self_test_future_.get();
  prepare_table();
  if (self_test_future_.valid()) self_test_future_.get();
  if (!has_passed_self_test_) run_self_test();
}

std::vector<std::string> SwapCoordinator::commit_units(const std::vector<StagedUnit>& units) {
  wait_for_self_test();
  bool was_attempted = std::ranges::any_of(units, [&](const StagedUnit& unit) {
    return std::ranges::count(get_swap_state().unit_tokens, unit.token) > 0;
  });
  std::vector<std::string> committed_tokens;
  if (!was_attempted) {
    committed_tokens = execute_swap(units);
  } else if (get_swap_state().phase == SwapState::Phase::kDone) {
    committed_tokens = get_swap_state().unit_tokens;
  }
  drop_staging_tables(table_,
                      join_strings(units, " OR ",
                                   [](const StagedUnit& unit) {
                                     return std::format("position(name, {}) > 0",
                                                        quote_literal(unit.token));
                                   }),
                      table_.make_query_options("discard"));
  return committed_tokens;
}

bool SwapCoordinator::commit_with_merges_blocked(
    const std::function<std::vector<StagedUnit>()>& copy_units) {
  wait_for_self_test();
  is_state_known_ = false;
  select_swap().suspend_merges();
  std::vector<StagedUnit> units;
  try {
    units = copy_units();
  } catch (const Error&) {
    recover_swap();
    drop_staged_copies();
    throw;
  }
  const auto committed_tokens = execute_swap(units);
  bool are_all_committed = std::ranges::all_of(units, [&](const StagedUnit& unit) {
    return std::ranges::count(committed_tokens, unit.token) > 0;
  });
  drop_staged_copies();
  return are_all_committed;
}

std::vector<std::string> SwapCoordinator::execute_swap(const std::vector<StagedUnit>& units) {
  is_state_known_ = false;
  try {
    auto committed_tokens = select_swap().commit_units(units);
    is_state_known_ = true;
    return committed_tokens;
  } catch (const PreconditionError& error) {
    // PreconditionError would imply that no rows were moved.
    throw NonRetryableError("{}", error.what());
  }
}

void SwapCoordinator::drop_staged_copies() {
  run_on_nodes(table_.get_nodes(),
               [&](const Node& node) { node.kill_queries(table_.staging_database); });
  // The statements run in the session, so that a fenced process cannot drop its successor's tables.
  drop_staging_tables(
      table_,
      std::format("NOT {} AND NOT startsWith(name, '{}')", FencingSessions::kMarkerCondition,
                  SwapStateStore::kDefaultViewPrefix),
      sessions_.make_query_options("discard"));
}

std::optional<std::string> SwapCoordinator::release_table(milliseconds timeout,
                                                          const std::stop_token& stop_token) {
  recover_swap();
  drop_staged_copies();
  drop_self_test_guard(table_, sessions_);
  std::optional<std::string> stale_query;
  if (!wait_until([&] { return !(stale_query = online_swap_->find_stale_query()); }, timeout,
                  stop_token)) {
    return stale_query;
  }
  recover_swap();
  is_state_known_ = false;
  remove_guard(table_, guard_plan_, sessions_, [&] { query_monitor_.wait_for_running_queries(); });
  run_on_nodes(table_.get_nodes(), [&](const Node& node) {
    sessions_.execute_sql(
        node, "leave",
        std::format("DROP DATABASE IF EXISTS {}{}", quote_identifier(table_.staging_database),
                    node.get_dialect().get_drop_suffix()));
  });
  return std::nullopt;
}

}  // namespace shunt::clickhouse
