#include "clickhouse/swap/table_lock.h"

#include <unistd.h>

#include <array>
#include <format>
#include <mutex>

#include "base/wait.h"

namespace shunt::clickhouse {
namespace {

using namespace std::chrono_literals;

std::string build_lock_query_condition(const std::string& owner_prefix) {
  return std::format("startsWith(query_id, {})", quote_literal("shunt-lock-" + owner_prefix));
}

}  // namespace

TableLock::TableLock(const Table& table)
    : table_(table), owner_id_(table.staging_database + "." + generate_random_token()) {
  // The query of a crashed holder ends within seconds. The lock is checked twice, because a live
  // holder has a short gap whenever it restarts its query.
  auto is_unlocked = [&] {
    return !find_other_holder() && sleep_for(20ms) && !find_other_holder();
  };
  if (!wait_until(is_unlocked,
                  table.is_supported_on_all_nodes(&Dialect::cancels_query_on_disconnect) ? 2s : 5s))
    check_exclusive();

  for (const Node* node : table.get_nodes()) {
    lock_threads_.emplace_back(
        [this, node](const std::stop_token& stop_token) { run_lock_query(*node, stop_token); });
  }
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    auto is_lock_query_running = [&] {
      return node.query_uint64("SELECT count() FROM system.processes WHERE " +
                               build_lock_query_condition(owner_id_)) > 0;
    };
    if (!wait_until(is_lock_query_running, 10s))
      throw RetryableError("the lock query did not appear in system.processes on {} within 10 s",
                           node.get_name());
  });
  run_on_nodes(table.get_nodes(), [&](const Node& node) {
    for (const std::string& address : node.query_column(
             "SELECT extract(query, 'for node (\\\\S+)') FROM system.processes WHERE " +
             build_lock_query_condition(owner_id_))) {
      if (address == node.address) continue;
      throw PreconditionError(
          "nodes {} and {} resolve to the same server; check the cluster configuration and --node",
          node.address, address);
    }
  });
  check_exclusive();  // If two processes start concurrently, at least one detects the other.
}

TableLock::~TableLock() {
  lock_threads_.clear();
  try {
    run_on_nodes(table_.get_nodes(), [&](const Node& node) {
      node.execute_sql(
          std::format("KILL QUERY WHERE {} ASYNC", build_lock_query_condition(owner_id_)),
          {.step = "unlock", .timeout = 2s});
    });
  } catch (const Error&) {
    return;  // The lock query ends on its own when its sleep expires.
  }
}

void TableLock::check_exclusive() const {
  if (const auto other_holder = find_other_holder()) {
    throw PreconditionError(
        "another shunt process holds the lock on {}: {}; wait for it to exit, or stop it",
        table_.local_name.to_string(), *other_holder);
  }
}

std::optional<std::string> TableLock::find_other_holder() const {
  std::optional<std::string> other_holder;
  std::mutex mutex;
  run_on_nodes(table_.get_nodes(), [&](const Node& node) {
    std::string holder_description = node.query_string(std::format(
        "SELECT extract(query, 'process [^\\']*') FROM system.processes WHERE {} AND NOT {}",
        build_lock_query_condition(table_.staging_database + "."),
        build_lock_query_condition(owner_id_)));
    std::lock_guard lock(mutex);
    if (!holder_description.empty()) other_holder = holder_description;
  });
  return other_holder;
}

void TableLock::run_lock_query(const Node& node, const std::stop_token& stop_token) const {
  std::array<char, 256> host_name{};
  gethostname(host_name.data(), host_name.size() - 1);
  // `sleep_count` is the query's duration in units of 100 ms. It must be small if the server does
  // not cancel queries on disconnect. It varies by node, so that the queries do not all restart
  // simultaneously.
  size_t sleep_count =
      (node.get_dialect().cancels_query_on_disconnect() ? 300 : 15) + node.index % 7;
  std::string sql =
      std::format("SELECT max(sleepEachRow(0.1)), {} FROM numbers({})",
                  quote_literal(std::format("for node {} by process {} on {}", node.address,
                                            getpid(), host_name.data())),
                  sleep_count);
  while (!stop_token.stop_requested()) {
    try {
      node.execute_sql(sql, {"lock", owner_id_, QueryKind::kLock, "readonly=2", stop_token, 60s});
    } catch (const Error&) {
      sleep_for(200ms, stop_token);  // The job's other statements report an unreachable node.
    }
  }
}

}  // namespace shunt::clickhouse
