#pragma once

#include "clickhouse/swap/fencing_sessions.h"

// Manages the row policy through which queries call the read guard.
namespace shunt::clickhouse {

struct GuardPlan {
  bool is_usable = true;
  // Each element describes a way in which queries could bypass the guard, and how to prevent it.
  std::set<std::string> coverage_gaps;
  std::set<const Node*> managed_policy_nodes;  // The nodes on which shunt creates the row policy.
  // The names of the table and of all tables and views that read from it.
  std::set<std::string> reader_names;
};

// Determines how the guard can be installed on `table`. It does not modify the servers.
GuardPlan plan_guard(const Table& table);

// Creates the guard function and the row policies of `guard_plan`. An existing function is not
// replaced, because it may be filtering queries.
void install_guard(const Table& table, const GuardPlan& guard_plan,
                   const FencingSessions& sessions);

// Drops the row policy that shunt created. The function is dropped too, unless a user-defined
// filter calls it; in that case it remains as a no-op.
void remove_guard(const Table& table, const GuardPlan& guard_plan, const FencingSessions& sessions,
                  const std::function<void()>& wait_for_readers);

bool has_function(const Node& node, const std::string& function_name);

}  // namespace shunt::clickhouse
