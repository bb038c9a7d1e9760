#include "sharding/metadata/map_validator.h"

#include <format>

#include "base/json.h"
#include "base/parallel.h"
#include "base/strings.h"
#include "base/units.h"
#include "sharding/metadata/active_map.h"
#include "sharding/metadata/consistency_check.h"
#include "sharding/metadata/xa_log.h"

namespace shunt::sharding {
namespace {

constexpr auto kNote = Finding::Severity::kNote;

struct NodeInfo {
  ShardId shard{};
  Url url;
  std::string error;
  uint64_t server_id = 0;
  bool is_writable = false;
  std::string settings;  // The release, sql_mode and time zone, which affect statement semantics.
  std::vector<uint64_t> source_server_ids;
};

void inspect_node(NodeInfo& node, const Accounts& accounts, bool has_replicas) try {
  mysql::Connection connection = connect_as_admin(accounts, node.url);
  const mysql::QueryResult server_variables = connection.execute(
      "SELECT @@server_id, CONCAT_WS(', ', SUBSTRING_INDEX(VERSION(), '.', 2), @@global.sql_mode,"
      " IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone))");
  node.server_id = server_variables.get_uint64();
  node.settings = server_variables.get_string(0, 1);
  node.is_writable = !is_read_only(connection);
  if (!has_replicas) return;
  const mysql::QueryResult replica_status = connection.execute("SHOW REPLICA STATUS");
  for (size_t i = 0; i < replica_status.rows.size(); ++i) {
    const std::string source_server_id = replica_status.get_string(i, "Master_Server_Id") +
                                         replica_status.get_string(i, "Source_Server_Id");
    node.source_server_ids.push_back(std::stoull("0" + source_server_id));
  }
} catch (const Error& error) {
  node.error = error.what();
}

std::string describe_rule(const std::string& table, const ShardingRule& rule) {
  constexpr size_t kMaxKeysShown = 12;
  std::map<ShardId, std::vector<std::string>> keys_by_shard;
  for (const auto& [min_key, max_key, shard] : rule.placement.ranges) {
    keys_by_shard[shard].push_back(min_key == max_key
                                       ? min_key.to_string()
                                       : min_key.to_string() + " to " + max_key.to_string());
  }
  for (const auto& [text, shard] : rule.placement.string_keys)
    keys_by_shard[shard].push_back("'" + text + "'");
  keys_by_shard[rule.placement.default_shard];
  std::string text = std::format("{}, by {} (line {})\n", table, rule.column, rule.line_number);
  for (auto& [shard, key_descriptions] : keys_by_shard) {
    if (const size_t key_count = key_descriptions.size(); key_count > kMaxKeysShown) {
      key_descriptions.resize(kMaxKeysShown);
      key_descriptions.push_back(format_count(key_count - kMaxKeysShown) + " more");
    }
    if (shard == rule.placement.default_shard)
      key_descriptions.emplace_back("every other key, and NULL");
    text += std::format("  shard {}: {}\n", shard, join_strings(key_descriptions, ", "));
  }
  return text;
}

class MapValidator {
 public:
  MapValidator(const ShardMap& map, const Accounts& accounts)
      : map_(std::make_shared<ShardMap>(map)),
        accounts_(accounts),
        admin_client_(map.shards, accounts) {}

  Findings run_checks() {
    if (!check_nodes()) {
      findings_.push_back(
          {0, "the tables are not checked until each shard has exactly one writable node", kNote});
      return findings_;
    }
    try {
      check_stored_map();
      check_tables();
    } catch (const Error& error) {
      findings_.push_back({0, error.what()});
    }
    return findings_;
  }

  std::string describe_nodes() const {
    std::string text;
    for (const NodeInfo& node : nodes_) {
      const char* role = !node.error.empty() ? "unknown"
                         : node.is_writable  ? "writable"
                                             : "read-only";
      text += std::format("shard {}: {}{}, {}\n", node.shard, node.url.get_address(), node.url.path,
                          role);
    }
    return text;
  }

 private:
  // Checks all nodes, and returns whether each shard has exactly one writable node.
  bool check_nodes() {
    for (const auto& [shard_id, shard] : map_->shards) {
      for (const Url& url : shard.nodes) nodes_.push_back({shard_id, url});
    }
    run_in_parallel(nodes_.size(), [&](size_t i) {
      inspect_node(nodes_[i], accounts_, map_->shards.at(nodes_[i].shard).nodes.size() > 1);
    });
    std::map<uint64_t, std::string> address_by_server_id;
    const NodeInfo* reference_node = nullptr;
    for (const NodeInfo& node : nodes_) {
      const int line_number = map_->shards.at(node.shard).line_number;
      const std::string address = node.url.get_address();
      if (!node.error.empty()) {
        findings_.push_back({line_number, std::format("shard {}: {}", node.shard, node.error)});
        continue;
      }
      if (const auto& other_address =
              address_by_server_id.emplace(node.server_id, address).first->second;
          other_address != address) {
        findings_.push_back({line_number, std::format("{} and {} both have server_id {}",
                                                      other_address, address, node.server_id)});
      }
      if (reference_node == nullptr) reference_node = &node;
      if (node.settings == reference_node->settings) continue;
      findings_.push_back(
          {line_number,
           std::format("release, sql_mode and time zone are {} on {}, and {} on {}", node.settings,
                       address, reference_node->settings, reference_node->url.get_address())});
    }
    return std::ranges::count_if(map_->get_shard_ids(), [&](ShardId shard_id) {
             return !check_replication(shard_id);
           }) == 0;
  }

  bool check_replication(ShardId shard) {
    const int line_number = map_->shards.at(shard).line_number;
    std::vector<NodeInfo> reachable_nodes;
    std::ranges::copy_if(nodes_, std::back_inserter(reachable_nodes),
                         [&](auto& node) { return node.shard == shard && node.error.empty(); });
    if (reachable_nodes.empty()) return false;
    const auto writable_count = std::ranges::count(reachable_nodes, true, &NodeInfo::is_writable);
    if (writable_count != 1) {
      findings_.push_back(
          {line_number, std::format("shard {} has {} writable nodes; expected exactly one", shard,
                                    writable_count)});
      return false;
    }
    std::set<uint64_t> replicating_server_ids{
        std::ranges::find(reachable_nodes, true, &NodeInfo::is_writable)->server_id};
    auto replicates_from_primary = [&](const NodeInfo& node) {
      return node.is_writable ||
             std::ranges::any_of(node.source_server_ids, [&](uint64_t shard_id) {
               return replicating_server_ids.contains(shard_id);
             });
    };
    for (size_t iteration = 0; iteration < reachable_nodes.size(); ++iteration) {
      for (const NodeInfo& node : reachable_nodes) {
        if (replicates_from_primary(node)) replicating_server_ids.insert(node.server_id);
      }
    }
    for (const NodeInfo& node : reachable_nodes) {
      if (replicates_from_primary(node)) continue;
      findings_.push_back(
          {line_number, std::format("{} does not replicate from the writable node of shard {}",
                                    node.url.get_address(), shard)});
    }
    return true;
  }

  void check_stored_map() {
    const auto active_metadata = find_active_metadata(*map_, accounts_);
    if (!active_metadata)
      return findings_.push_back({0, "no map is active yet; the first router installs it", kNote});
    if (active_metadata->map_json != map_->to_json()) {
      findings_.push_back({0,
                           std::format("the active map, version {}, differs from this file; run "
                                       "`shunt shards apply` to change it",
                                       active_metadata->version),
                           kNote});
    }
    const auto authoritative_metadata =
        read_metadata(admin_client_.get_connection(map_->get_metadata_shard()));
    for (ShardId shard : map_->get_shard_ids())
      list_prepared_xids(admin_client_.get_connection(shard), active_metadata->cluster_id, shard);
    if (authoritative_metadata && authoritative_metadata->reshard) {
      findings_.push_back({0,
                           "resharding is in progress, so some rows exist on two shards; run "
                           "`shunt shards apply` to finish it"});
    }
    if (!authoritative_metadata || !authoritative_metadata->schema_change) return;
    findings_.push_back(
        {0, "a schema change is only partially applied; send this statement to a router again: " +
                authoritative_metadata->schema_change->sql});
  }

  void check_tables() {
    const Catalog catalog(map_, &admin_client_.get_connection(map_->get_metadata_shard()));
    for (const std::string& table_name : map_->get_table_names()) {
      const Findings table_findings = check_table_consistency(admin_client_, catalog, table_name);
      findings_.append_range(table_findings);
      const MappedTable& table = *catalog.find_table({"", table_name});
      if (table.key.name.empty() || !table.routing_error.empty()) continue;
      check_constraints(catalog, table);
      if (!table_findings.empty()) continue;
      for (auto [shard, max_id] : find_lagging_auto_increments(admin_client_, *map_, table)) {
        findings_.push_back(
            {table.rule->line_number,
             std::format("{}: shard {} would generate {} = {}, which exists on another shard; run "
                         "`shunt shards apply --execute` to raise its AUTO_INCREMENT counter",
                         table_name, shard, table.auto_increment_column, max_id)});
      }
    }
  }

  void check_constraints(const Catalog& catalog, const MappedTable& table) {
    const mysql::QueryResult constraint_columns =
        admin_client_.get_connection(map_->get_metadata_shard())
            .execute(
                "SELECT CONSTRAINT_NAME, COLUMN_NAME, "
                "REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME FROM"
                " information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = "
                "DATABASE() AND TABLE_NAME = " +
                mysql::quote_literal(table.name));
    std::map<std::string, bool> is_enforced_by_name;
    for (size_t i = 0; i < constraint_columns.rows.size(); ++i) {
      const bool is_foreign_key = !constraint_columns.get_string(i, 2).empty();
      const MappedTable* parent_table =
          catalog.find_table({"", constraint_columns.get_string(i, 2)});
      const bool is_sharding_key =
          mysql::is_same_identifier(constraint_columns.get_string(i, 1), table.key.name);
      const bool references_shared_table = parent_table != nullptr && parent_table->rule == nullptr;
      const bool references_sharding_key =
          parent_table != nullptr && parent_table->colocation_group == table.colocation_group &&
          mysql::is_same_identifier(constraint_columns.get_string(i, 3), parent_table->key.name);
      is_enforced_by_name[(is_foreign_key ? "foreign key " : "unique key ") +
                          constraint_columns.get_string(i, 0)] |=
          references_shared_table ||
          (is_sharding_key && (!is_foreign_key || references_sharding_key));
    }
    for (const auto& [constraint_name, is_enforced] : is_enforced_by_name) {
      if (is_enforced) continue;
      findings_.push_back({table.rule->line_number,
                           std::format("{}: the {} does not include the sharding key {}, so it is "
                                       "enforced only within each shard",
                                       table.name, constraint_name, table.key.name),
                           kNote});
    }
  }

  const std::shared_ptr<const ShardMap> map_;
  const Accounts& accounts_;
  AdminClient admin_client_;
  std::vector<NodeInfo> nodes_;
  Findings findings_;
};

}  // namespace

MapValidationResult validate_map(const ShardMap& map, const std::string& path,
                                 const Accounts& accounts) {
  MapValidator validator(map, accounts);
  const Findings findings = validator.run_checks();
  std::string text = validator.describe_nodes() + "\n";
  for (const auto& [table, rule] : map.rules) text += describe_rule(table, rule);
  if (!map.shared_tables.empty())
    text += std::format("On every shard: {}\n", join_strings(map.shared_tables, ", "));
  text += "\n";
  nlohmann::json findings_json = {{"mistakes", nlohmann::json::array()},
                                  {"notes", nlohmann::json::array()}};
  for (const auto& [line_number, message, severity] : findings) {
    text +=
        std::format("{}{}: {}{}\n", path, line_number == 0 ? "" : std::format(":{}", line_number),
                    severity == kNote ? "note: " : "", message);
    findings_json[severity == kNote ? "notes" : "mistakes"].push_back(
        {{"line", line_number}, {"text", message}});
  }
  const size_t error_count = findings_json["mistakes"].size();
  text += error_count == 0 ? "No errors.\n" : format_plural(error_count, "error") + ".\n";
  return {{text, to_display_json(findings_json)}, error_count == 0};
}

}  // namespace shunt::sharding
