#include "clickhouse/swap/swap_state_store.h"

#include <format>
#include <mutex>

#include "clickhouse/model/codec.h"

namespace shunt::clickhouse {

std::vector<std::string> SwapStateStore::list_state_views(const Node& node) const {
  return node.query_column(std::format(
      "SELECT name FROM system.tables WHERE database = {} AND startsWith(name, {}) ORDER BY name",
      quote_literal(table_.staging_database), quote_literal(view_prefix_ + "_")));
}

void SwapStateStore::load_state() {
  std::pair<std::string, const Node*> latest_view;
  std::mutex mutex;
  run_on_nodes(table_.get_nodes(), [&](const Node& node) {
    auto view_names = list_state_views(node);
    std::lock_guard lock(mutex);
    if (!view_names.empty() && view_names.back() > latest_view.first)
      latest_view = {view_names.back(), &node};
  });
  swap_state_ = {.table_name = table_.local_name.to_sql()};
  if (latest_view.second == nullptr) return;
  TableName view{table_.staging_database, latest_view.first};
  swap_state_ =
      decode_swap_state(latest_view.second->query_string("SELECT record FROM " + view.to_sql()));
  if (swap_state_.table_name != table_.local_name.to_sql()) {
    throw PreconditionError(
        "database {} contains the state of an unfinished job on {}; run `shunt clickhouse repair` "
        "for that table first",
        table_.staging_database, swap_state_.table_name);
  }
}

void SwapStateStore::store_state(const std::string& step_name) {
  is_stored_on_any_node_ = false;
  TableName view{table_.staging_database,
                 std::format("{}_{:010}", view_prefix_, ++swap_state_.sequence_number)};
  std::string create_sql = std::format("CREATE VIEW {} AS SELECT {} AS record", view.to_sql(),
                                       quote_literal(encode_json(swap_state_)));
  std::mutex mutex;
  run_on_nodes(table_.get_nodes(), [&](const Node& node) {
    sessions_.execute_sql(node, step_name, create_sql);
    std::lock_guard lock(mutex);
    is_stored_on_any_node_ = true;
  });
  // Old versions are pruned later, to keep the swap short.
  if (swap_state_.is_in_progress()) return;
  run_on_nodes(table_.get_nodes(), [&](const Node& node) {
    for (const std::string& view_name : list_state_views(node)) {
      if (view_name >= view.table) break;
      sessions_.execute_sql(node, "prune",
                            "DROP TABLE IF EXISTS " + TableName{view.database, view_name}.to_sql());
    }
  });
}

}  // namespace shunt::clickhouse
