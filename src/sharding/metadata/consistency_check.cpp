#include "sharding/metadata/consistency_check.h"

#include <format>
#include <ranges>

#include "base/parallel.h"
#include "base/strings.h"
#include "base/units.h"

namespace shunt::sharding {
namespace {

using mysql::quote_identifier;

// Calls `query_shard` for all `shards` in parallel, and returns the results in the same order.
template <typename QueryFunction>
auto query_each_shard(AdminClient& admin_client, const std::vector<ShardId>& shards,
                      QueryFunction query_shard) {
  std::vector<decltype(query_shard(admin_client.get_connection(shards.front()), shards.front()))>
      shard_results(shards.size());
  run_in_parallel(shards.size(), [&](size_t i) {
    shard_results[i] = query_shard(admin_client.get_connection(shards[i]), shards[i]);
  });
  return shard_results;
}

std::vector<ShardId> find_mismatched_shards(const std::vector<ShardId>& shards,
                                            const std::vector<std::string>& shard_results) {
  std::vector<ShardId> mismatched_shards;
  for (const auto& [shard, shard_result] : std::views::zip(shards, shard_results)) {
    if (shard_result != shard_results.front()) mismatched_shards.push_back(shard);
  }
  return mismatched_shards;
}

void check_row_placement(AdminClient& admin_client, const MappedTable& table, Findings& findings) {
  const std::vector<ShardId> shards = admin_client.get_shard_ids();
  const auto misplaced_results =
      query_each_shard(admin_client, shards, [&](mysql::Connection& connection, ShardId shard) {
        if (read_schema_or_empty(connection, table.name).empty()) return mysql::QueryResult();
        return connection.execute(
            std::format("SELECT COUNT(*), MIN({}) FROM {} WHERE {}",
                        quote_identifier(table.key.name), quote_identifier(table.name),
                        build_misplaced_predicate(table, shard)),
            {mysql::kFullTableTimeout});
      });
  for (size_t i = 0; i < shards.size(); ++i) {
    if (misplaced_results[i].get_uint64() == 0) continue;
    const mysql::Value& example_key = misplaced_results[i].rows[0][1];
    findings.push_back(
        {table.rule->line_number,
         std::format("{}: shard {} holds {} that the map assigns to another shard, such as {} = {}",
                     table.name, shards[i], format_plural(misplaced_results[i].get_uint64(), "row"),
                     table.key.name, example_key.value_or("NULL"))});
  }
}

bool has_generated_ids(const MappedTable& table) {
  return table.rule != nullptr && !table.auto_increment_column.empty() &&
         table.auto_increment_column != table.key.name;
}

std::string build_auto_increment_sql(const std::string& table, uint64_t max_id) {
  return std::format("ALTER TABLE {} AUTO_INCREMENT = {}", quote_identifier(table), max_id + 1);
}

}  // namespace

std::string build_misplaced_predicate(const MappedTable& table, ShardId shard) {
  return table.rule->placement.build_not_owned_predicate(shard, quote_identifier(table.key.name));
}

Findings check_table_consistency(AdminClient& admin_client, const Catalog& catalog,
                                 const std::string& table_name) {
  const MappedTable& table = *catalog.find_table({"", table_name});
  const int line_number = table.rule != nullptr ? table.rule->line_number : 0;
  const std::vector<ShardId> shards = catalog.get_map().get_shard_ids();
  auto compare_shards = [&](std::string_view description, auto query_shard) -> Findings {
    const auto mismatched_shards =
        find_mismatched_shards(shards, query_each_shard(admin_client, shards, query_shard));
    if (mismatched_shards.empty()) return {};
    return {{line_number, std::format("{}: {} on {} and on shard {}", table_name, description,
                                      format_shard_list(mismatched_shards), shards[0])}};
  };
  Findings findings = compare_shards(
      "the table is missing or defined differently",
      [&](auto& connection, ShardId) { return read_schema_or_empty(connection, table_name); });
  if (!findings.empty()) return findings;
  if (!table.routing_error.empty()) return {{line_number, table_name + ": " + table.routing_error}};
  if (table.columns.empty()) {
    return {{line_number, table_name + ": the table does not exist yet; create it through a router",
             Finding::Severity::kNote}};
  }
  if (table.rule != nullptr) {
    check_row_placement(admin_client, table, findings);
    return findings;
  }
  return compare_shards("this shared table has different rows", [&](auto& connection, ShardId) {
    return connection
        .execute("CHECKSUM TABLE " + quote_identifier(table_name), {mysql::kFullTableTimeout})
        .get_string(0, 1);
  });
}

void require_consistent_tables(AdminClient& admin_client, const Catalog& catalog,
                               const std::vector<std::string>& tables) {
  std::vector<std::string> errors;
  for (const std::string& table : tables) {
    for (const Finding& finding : check_table_consistency(admin_client, catalog, table)) {
      if (finding.severity == Finding::Severity::kError) errors.push_back(finding.message);
    }
  }
  if (errors.empty()) return;
  throw PreconditionError("the shard map is inconsistent with the data on the shards:\n  {}",
                          join_strings(errors, "\n  "));
}

AutoIncrementConfig AutoIncrementConfig::for_shard(const ShardMap& map, ShardId shard) {
  const auto shard_index = std::distance(map.shards.begin(), map.shards.find(shard));
  return {map.shards.size(), static_cast<size_t>(shard_index) + 1};
}

std::map<ShardId, uint64_t> find_lagging_auto_increments(AdminClient& admin_client,
                                                         const ShardMap& map,
                                                         const MappedTable& table) {
  std::map<ShardId, uint64_t> lagging_shards;
  if (!has_generated_ids(table)) return {};
  for (ShardId generating_shard : map.get_shard_ids()) {
    const std::string definition = mysql::read_create_table_sql(
        admin_client.get_connection(generating_shard), {"", table.name});
    const uint64_t next_id = mysql::parse_auto_increment(definition).value_or(1);
    const AutoIncrementConfig auto_increment_config =
        AutoIncrementConfig::for_shard(map, generating_shard);
    const std::string query = std::format(
        "SELECT {0} FROM {1} WHERE {0} >= {2} AND {0} % {3} = {4} ORDER BY {0} DESC LIMIT 1",
        quote_identifier(table.auto_increment_column), quote_identifier(table.name), next_id,
        auto_increment_config.increment,
        auto_increment_config.offset % auto_increment_config.increment);
    const uint64_t max_id = std::ranges::max(
        query_each_shard(admin_client, map.get_shard_ids(), [&](auto& connection, ShardId shard) {
          return shard == generating_shard
                     ? 0
                     : connection.execute(query, {mysql::kFullTableTimeout}).get_uint64();
        }));
    if (max_id > 0) lagging_shards[generating_shard] = max_id;
  }
  return lagging_shards;
}

void raise_lagging_auto_increments(AdminClient& admin_client, const Catalog& catalog) {
  for (const auto& [table, rule] : catalog.get_map().rules) {
    for (auto [shard, max_id] : find_lagging_auto_increments(admin_client, catalog.get_map(),
                                                             *catalog.find_table({"", table}))) {
      admin_client.get_connection(shard).execute(build_auto_increment_sql(table, max_id));
    }
  }
}

void raise_all_auto_increments(AdminClient& admin_client, const Catalog& catalog,
                               const mysql::QueryLimits& limits) {
  const std::vector<ShardId> shards = catalog.get_map().get_shard_ids();
  for (const auto& [table_name, rule] : catalog.get_map().rules) {
    const MappedTable& table = *catalog.find_table({"", table_name});
    if (!has_generated_ids(table)) continue;
    const std::string query =
        std::format("SELECT MAX({}) FROM {}", quote_identifier(table.auto_increment_column),
                    quote_identifier(table.name));
    const auto max_ids = query_each_shard(admin_client, shards, [&](auto& connection, ShardId) {
      return connection.execute(query, limits).get_uint64();
    });
    const uint64_t max_id = std::ranges::max(max_ids);
    run_in_parallel(shards.size(), [&](size_t i) {
      if (max_ids[i] < max_id)
        admin_client.get_connection(shards[i]).execute(build_auto_increment_sql(table.name, max_id),
                                                       limits);
    });
  }
}

}  // namespace shunt::sharding
