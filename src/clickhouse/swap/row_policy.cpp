#include "clickhouse/swap/row_policy.h"

#include <atomic>
#include <format>
#include <mutex>

#include "clickhouse/swap/read_guard.h"

namespace shunt::clickhouse {
namespace {

constexpr std::string_view kManagedPolicyName = "shunt_guard";

// Returns a FROM clause body that selects the row policies of `table` and of its entire database.
std::string build_policy_source_sql(const Table& table) {
  return std::format("system.row_policies WHERE database = {} AND table IN ({}, '')",
                     quote_literal(table.local_name.database),
                     quote_literal(table.local_name.table));
}

std::string build_user_guard_source_sql(const Table& table) {
  return std::format("{} AND short_name != '{}' AND position(select_filter, {}) > 0",
                     build_policy_source_sql(table), kManagedPolicyName,
                     quote_literal(table.guard_function + "("));
}

std::string get_probe_table_sql(const Table& table) {
  return TableName{table.staging_database, "trial"}.to_sql();
}

std::string format_filter_instructions(const Table& table,
                                       const std::vector<std::string>& user_names) {
  return std::format(
      "the guard does not filter {3} for {4}, and shunt cannot create a row policy on it.\n"
      "    On every node, run\n"
      "      {2}\n"
      "    and then add this filter to each user in users.xml (it can remain after the job):\n"
      "      <databases><{0}><{1}><filter>{5}(_part, "
      "_partition_id)</filter></{1}></{0}></databases>",
      table.local_name.database, table.local_name.table,
      ReadGuard::build_noop_function_sql(table, "CREATE FUNCTION"), table.local_name.to_string(),
      (user_names.size() == 1 ? "user " : "users ") + join_strings(user_names, ", "),
      table.guard_function);
}

bool can_create_policy(const Table& table, const Node& node) {
  return node.query_uint64("CHECK GRANT CREATE ROW POLICY, DROP ROW POLICY ON " +
                           table.local_name.to_sql()) != 0 &&
         node.query_uint64(
             "SELECT count() FROM system.user_directories WHERE type IN ('local_directory',"
             " 'replicated') AND position(params, '\"readonly\":true') = 0") > 0;
}

void plan_row_policy(const Table& table, const Node& node, GuardPlan& guard_plan) {
  // A user's permissive policies are ORed, so a permissive guard has no effect if another exists.
  bool has_permissive_policy =
      node.query_uint64(
          std::format("SELECT count() FROM {} AND NOT is_restrictive AND short_name != '{}'"
                      " AND position(select_filter, {}) = 0 AND storage != 'users_xml'",
                      build_policy_source_sql(table), kManagedPolicyName,
                      quote_literal(table.guard_function + "("))) > 0;
  auto unguarded_users = node.query_column(std::format(
      "SELECT name FROM system.users WHERE NOT arrayExists(p -> p.1 OR has(p.2, name), (SELECT"
      " groupArray((apply_to_all AND empty(apply_to_except), apply_to_list)) FROM {}{})) ORDER BY "
      "name",
      build_user_guard_source_sql(table), has_permissive_policy ? " AND is_restrictive" : ""));
  if (unguarded_users.empty()) return;
  if (can_create_policy(table, node)) {
    guard_plan.managed_policy_nodes.insert(&node);
    return;
  }
  guard_plan.coverage_gaps.insert(format_filter_instructions(table, unguarded_users));
  if (node.query_uint64("SELECT count() FROM " + build_user_guard_source_sql(table)) == 0)
    guard_plan.is_usable = false;
}

// A restrictive policy does not otherwise change row visibility, with one exception: if it is the
// table's only policy and users_without_row_policies_can_read_rows is off, it hides all rows. That
// setting can only be detected by querying a probe table.
bool requires_permissive_policy(const Table& table, const Node& node,
                                const FencingSessions& sessions) {
  if (node.query_uint64(std::format("SELECT count() FROM {} AND short_name != '{}'",
                                    build_policy_source_sql(table), kManagedPolicyName)) > 0) {
    return false;
  }
  const std::string probe_table = get_probe_table_sql(table);
  sessions.execute_sql(
      node, "install",
      std::format("CREATE OR REPLACE TABLE {} ENGINE = Memory AS SELECT 1 AS one", probe_table));
  sessions.execute_sql(
      node, "install",
      std::format(
          "CREATE ROW POLICY OR REPLACE {} ON {} FOR SELECT USING one = 1 AS RESTRICTIVE TO ALL",
          kManagedPolicyName, probe_table));
  return node.query_uint64("SELECT sum(one) FROM " + probe_table) == 0;
}

void find_guard_bypasses(const Table& table, const Node& node,
                         const std::vector<Catalog::Entry>& reader_tables, GuardPlan& guard_plan) {
  for (const Catalog::Entry& reader_table : reader_tables) {
    if (reader_table.engine == "Merge" && reader_table.is_direct_reader) {
      guard_plan.is_usable = false;
      guard_plan.coverage_gaps.insert(
          std::format("queries on the Merge table {} would fail under the guard; detach it during "
                      "the job, or redefine it over Distributed tables",
                      reader_table.name.to_string()));
    } else if (reader_table.engine == "View" &&
               reader_table.create_sql.contains("SQL SECURITY NONE")) {
      guard_plan.coverage_gaps.insert(std::format(
          "view {} has SQL SECURITY NONE, which bypasses the guard of {}; change its SQL SECURITY",
          reader_table.name.to_string(), table.local_name.to_string()));
    }
  }
  if (node.query_uint64("SELECT count() FROM system.settings_profile_elements"
                        " WHERE setting_name = 'serialize_query_plan' AND value IN ('1', 'true')") >
      0) {
    guard_plan.coverage_gaps.insert(
        "a settings profile enables serialize_query_plan, which bypasses the guard; disable that "
        "setting");
  }
}

GuardPlan plan_node_guard(const Table& table, const Node& node) {
  GuardPlan guard_plan;
  auto reader_tables = Catalog(node).find_reader_tables(table.local_name);
  for (const auto& reader_table : reader_tables)
    guard_plan.reader_names.insert(reader_table.name.table);
  if (!node.get_dialect().supports_read_guard()) {
    guard_plan.is_usable = false;
    guard_plan.coverage_gaps.insert(
        std::format("ClickHouse {} has no initialQueryStartTime(), which the guard needs; "
                    "upgrade to 25.4 or later",
                    node.get_dialect().get_version()));
    return guard_plan;
  }
  plan_row_policy(table, node, guard_plan);
  find_guard_bypasses(table, node, reader_tables, guard_plan);
  return guard_plan;
}

}  // namespace

GuardPlan plan_guard(const Table& table) {
  GuardPlan guard_plan{
      .reader_names = {table.local_name.table, table.distributed_table.name.table}};
  std::mutex mutex;
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    GuardPlan node_plan = plan_node_guard(table, node);
    std::lock_guard lock(mutex);
    guard_plan.is_usable = guard_plan.is_usable && node_plan.is_usable;
    guard_plan.coverage_gaps.merge(node_plan.coverage_gaps);
    guard_plan.managed_policy_nodes.merge(node_plan.managed_policy_nodes);
    guard_plan.reader_names.merge(node_plan.reader_names);
  });
  return guard_plan;
}

void install_guard(const Table& table, const GuardPlan& guard_plan,
                   const FencingSessions& sessions) {
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    sessions.execute_sql(
        node, "install",
        ReadGuard::build_noop_function_sql(table, "CREATE FUNCTION IF NOT EXISTS"));
  });
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    if (!guard_plan.managed_policy_nodes.contains(&node)) return;
    sessions.execute_sql(
        node, "install",
        std::format(
            "CREATE ROW POLICY OR REPLACE {} ON {} FOR SELECT USING {}(_part, "
            "_partition_id) AS {} TO ALL",
            kManagedPolicyName, table.local_name.to_sql(), table.guard_function,
            requires_permissive_policy(table, node, sessions) ? "PERMISSIVE" : "RESTRICTIVE"));
  });
}

void remove_guard(const Table& table, const GuardPlan& guard_plan, const FencingSessions& sessions,
                  const std::function<void()>& wait_for_readers) {
  if (!table.is_supported_on_all_nodes(&Dialect::supports_read_guard)) return;
  std::atomic<bool> has_user_filter = guard_plan.managed_policy_nodes.empty();
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    if (has_function(node, table.guard_function)) {
      sessions.execute_sql(node, "clear",
                           ReadGuard::build_noop_function_sql(table, "CREATE OR REPLACE FUNCTION"));
    }
    node.query_rows(
        std::format("SELECT database, table FROM system.row_policies WHERE short_name = '{}'"
                    " AND ({} OR database = {})",
                    kManagedPolicyName, table.local_name.build_filter_sql(),
                    quote_literal(table.staging_database)),
        [&](Row row) {
          sessions.execute_sql(
              node, "clear",
              std::format("DROP ROW POLICY IF EXISTS {} ON {}", kManagedPolicyName,
                          TableName{row.read_string(), row.read_string()}.to_sql()));
        });
    if (node.query_uint64("SELECT count() FROM " + build_user_guard_source_sql(table)) > 0)
      has_user_filter = true;
  });
  if (has_user_filter) return;
  wait_for_readers();
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    sessions.execute_sql(node, "clear", "DROP FUNCTION IF EXISTS " + table.guard_function);
  });
}

bool has_function(const Node& node, const std::string& function_name) {
  return node.query_uint64("SELECT count() FROM system.functions WHERE name = " +
                           quote_literal(function_name)) > 0;
}

}  // namespace shunt::clickhouse
