#include "clickhouse/client/table.h"

#include <algorithm>
#include <format>

namespace shunt::clickhouse {
namespace {

// Returns the schema elements that must be equal on two nodes for their parts to be compatible.
std::vector<std::string> get_schema_elements(const LocalTable& table) {
  const TableDdl& ddl = table.ddl;
  std::vector<std::string> schema_elements = {
      std::format("ENGINE {}{}({})", ddl.is_replicated() ? "Replicated" : "", ddl.engine,
                  join_strings(ddl.engine_arguments, ", ")),
      ddl.clauses};
  for (const Column& column : table.columns) {
    schema_elements.emplace_back(trim_whitespace(
        std::format("column {} {} {}", column.name, column.type, column.default_expression)));
  }
  for (const std::string& element : ddl.elements) {
    if (element.starts_with("INDEX ") || element.starts_with("PROJECTION "))
      schema_elements.push_back(element);
  }
  for (const auto& [name, value] : ddl.settings) {
    if (name.starts_with("index_granularity"))
      schema_elements.push_back(format_assignments({{name, value}}));
  }
  return schema_elements;
}

void check_schemas_match(const Table& table) {
  const Node* reference_node = nullptr;
  const auto expected_elements = get_schema_elements(table.reference_table);
  for (const Node* node : table.get_nodes()) {
    if (!table.local_tables[node->index]) continue;
    if (reference_node == nullptr) reference_node = node;
    auto schema_elements = get_schema_elements(table.get_local_table(*node));
    auto [expected_it, actual_it] = std::ranges::mismatch(expected_elements, schema_elements);
    if (schema_elements == expected_elements) continue;
    throw PreconditionError(
        "the schema of {} differs between nodes; make it identical and retry\n  {}: {}\n  {}: {}",
        table.local_name.to_string(), reference_node->get_name(),
        expected_it == expected_elements.end() ? "(end of schema)" : *expected_it, node->get_name(),
        actual_it == schema_elements.end() ? "(end of schema)" : *actual_it);
  }
}

void check_engine_supported(const Table& table) {
  const TableDdl& ddl = table.reference_table.ddl;
  const std::set<std::string> supported_engines = {
      "MergeTree",           "ReplacingMergeTree",
      "CollapsingMergeTree", "VersionedCollapsingMergeTree",
      "SummingMergeTree",    "AggregatingMergeTree",
      "GraphiteMergeTree",   "CoalescingMergeTree"};
  if (!supported_engines.contains(ddl.engine)) {
    throw PreconditionError(
        "table {} has the unsupported engine {}; shunt supports only the MergeTree family",
        table.local_name.to_string(), ddl.engine);
  }
  if (ddl.clauses.empty()) {
    throw PreconditionError(
        "table {} was created with the deprecated MergeTree(date, key, granularity) syntax; "
        "recreate it with PARTITION BY and ORDER BY",
        table.local_name.to_string());
  }
}

Table::Placement determine_placement(const Table& table) {
  if (table.distributed_table.sharding_key.empty()) return Table::Placement::kNone;
  if (!is_nondeterministic_key(table.distributed_table.sharding_key)) return Table::Placement::kKey;
  ExpressionRefs key_refs = find_expression_refs(table.distributed_table.sharding_key);
  if (std::ranges::any_of(table.reference_table.columns, [&](const Column& column) {
        return std::ranges::contains(key_refs.column_names, column.name);
      })) {
    throw PreconditionError(
        "the sharding key {} of {} combines columns with a nondeterministic function, so the valid "
        "shards for a row are undefined; use a deterministic or a fully random key",
        table.distributed_table.sharding_key, table.distributed_table.name.to_string());
  }
  return Table::Placement::kRandom;
}

// Returns the SQL expression that computes a row's slot. A Distributed insert casts keys of up to
// 32 bits to UInt32, so the expression uses the same width to route negative keys identically.
std::string build_slot_expression(const Table& table) {
  const DistributedTable& distributed_table = table.distributed_table;
  const Server& seed = table.cluster->get_seed();
  ExpressionRefs key_refs = find_expression_refs(distributed_table.sharding_key);
  seed.query_rows(
      "SELECT name, type FROM system.columns WHERE " + distributed_table.name.build_filter_sql(),
      [&](Row row) {
        std::string column_name = row.read_string();
        auto column_it =
            std::ranges::find(table.reference_table.columns, column_name, &Column::name);
        if (!std::ranges::contains(key_refs.column_names, column_name)) return;
        if (column_it != table.reference_table.columns.end() &&
            column_it->type == row.read_string())
          return;
        throw PreconditionError(
            "sharding key column {} is not stored in {} with the type that it has in {}; make "
            "the column types identical",
            column_name, table.local_name.to_string(), distributed_table.name.to_string());
      });
  std::string key_type;
  seed.query_rows(std::format("DESCRIBE (SELECT {} FROM {})", distributed_table.sharding_key,
                              distributed_table.name.to_sql()),
                  [&](Row row) {
                    row.read_string();
                    key_type = row.read_string();
                  });
  return std::format("(toUInt{}({}) % {})", key_type.contains("64") ? 64 : 32,
                     distributed_table.sharding_key, table.cluster->get_total_weight());
}

std::string encode_as_identifier(const TableName& name) {
  std::string encoded_name;
  for (unsigned char c : name.database + "_" + name.table) {
    encoded_name += std::isalnum(c) != 0 || c == '_' ? std::string(1, static_cast<char>(c))
                                                     : std::format("_{:02x}", c);
  }
  return encoded_name;
}

}  // namespace

bool is_nondeterministic_key(const std::string& sharding_key) {
  return std::ranges::any_of(find_expression_refs(sharding_key).function_names,
                             [](const std::string& function) {
                               std::string name = to_lowercase(function);
                               return name.starts_with("rand") || name.starts_with("generate") ||
                                      name.starts_with("now") || name.starts_with("rownumber") ||
                                      name == "blocknumber" || name == "today";
                             });
}

TableName get_offline_table_name(const TableName& table) {
  return {table.database, table.table + "_shunt_closed"};
}

Settings get_merge_blocking_settings(bool is_replicated) {
  // remove_empty_parts = 0 retains the empty part that DROP PART creates, which prevents a
  // restarted server from reusing the dropped part's name.
  Settings settings = {{"max_bytes_to_merge_at_max_space_in_pool", "0"},
                       {"remove_empty_parts", "0"}};
  if (is_replicated) settings["max_replicated_merges_in_queue"] = "0";
  return settings;
}

Settings read_merge_settings(const Server& server, const TableName& table, bool is_replicated) {
  const std::string create_sql = server.query_string(
      "SELECT create_table_query FROM system.tables WHERE " + table.build_filter_sql("name"));
  Settings table_settings = create_sql.empty() ? Settings() : TableDdl::parse(create_sql).settings;
  const Settings blocking_settings = get_merge_blocking_settings(is_replicated);
  std::erase_if(table_settings,
                [&](const auto& setting) { return !blocking_settings.contains(setting.first); });
  return table_settings;
}

std::optional<LocalTable> read_local_table(const Server& server, const TableName& name) {
  std::optional<LocalTable> table;
  TableName current_name = name;
  server.query_rows(
      std::format("SELECT name, create_table_query, sorting_key, partition_key, "
                  "arrayStringConcat(arraySort("
                  "arrayMap((d, t) -> concat(d, '.', t), dependencies_database, dependencies_table)"
                  "), ', ') FROM system.tables WHERE database = {} AND name IN ({}, {})"
                  " ORDER BY name DESC LIMIT 1",
                  quote_literal(name.database), quote_literal(name.table),
                  quote_literal(get_offline_table_name(name).table)),
      [&](Row row) {
        current_name.table = row.read_string();
        table = {.ddl = TableDdl::parse(row.read_string()),
                 .sorting_key = row.read_string(),
                 .partition_key = row.read_string(),
                 .dependent_views = row.read_string()};
      });
  if (!table) return table;
  for (const auto& [setting, value] : get_merge_blocking_settings(true))
    table->ddl.settings.erase(setting);
  server.query_rows(
      "SELECT name, type, default_expression FROM system.columns"
      " WHERE default_kind NOT IN ('ALIAS', 'EPHEMERAL') AND " +
          current_name.build_filter_sql(),
      [&](Row row) {
        table->columns.push_back({row.read_string(), row.read_string(), row.read_string()});
      });
  if (!table->ddl.is_replicated()) return table;
  server.query_rows("SELECT zookeeper_path, replica_name FROM system.replicas WHERE " +
                        current_name.build_filter_sql(),
                    [&](Row row) {
                      table->keeper_path = row.read_string();
                      table->replica_name = row.read_string();
                    });
  return table;
}

Table::Table(std::shared_ptr<const Cluster> source_cluster, DistributedTable source_table)
    : cluster(std::move(source_cluster)),
      distributed_table(std::move(source_table)),
      local_name(distributed_table.local_name),
      local_tables(cluster->get_nodes().size()),
      staging_database("shunt_stage_" + encode_as_identifier(local_name)),
      guard_function("shunt_guard_" + encode_as_identifier(local_name)) {
  if (local_name.database.empty()) {
    throw PreconditionError(
        "Distributed table {} has an empty database argument, so each replica uses its default "
        "database; shunt requires the same local table on every node",
        distributed_table.name.to_string());
  }
  run_on_nodes(get_nodes(), [&](const Node& node) {
    local_tables[node.index] = read_local_table(node, local_name);
  });
  auto table_it =
      std::ranges::find_if(local_tables, [](const auto& table) { return table.has_value(); });
  if (table_it == local_tables.end()) {
    throw PreconditionError("local table {} does not exist on any node of cluster {}",
                            local_name.to_string(), cluster->get_name());
  }
  reference_table = table_it->value();
  check_engine_supported(*this);
  check_schemas_match(*this);
  placement = determine_placement(*this);
  if (placement == Placement::kKey) slot_expression = build_slot_expression(*this);
}

bool Table::exists_on_all_nodes() const {
  return std::ranges::all_of(local_tables, [](const auto& table) { return table.has_value(); });
}

bool Table::is_order_sensitive() const {
  const std::string& engine = reference_table.ddl.engine;
  if (engine == "SummingMergeTree" || engine == "AggregatingMergeTree") {
    return std::ranges::any_of(reference_table.columns, [](const Column& column) {
      return column.type.contains("AggregateFunction(any") || column.type.contains("_value");
    });
  }
  return collapses_rows() && engine != "VersionedCollapsingMergeTree";
}

std::vector<std::string> Table::get_sorting_expressions() const {
  auto expressions = split_list(reference_table.sorting_key);
  for (std::string& expression : expressions) {
    if (expression.ends_with(" DESC")) expression.resize(expression.rfind(' '));
  }
  return expressions;
}

std::string Table::build_collapse_key_sql() const {
  auto expressions = get_sorting_expressions();
  return expressions.empty() ? "''"
                             : std::format("toString(tuple({}))", join_strings(expressions, ", "));
}

std::vector<std::string> Table::get_tie_key_expressions() const {
  auto expressions = get_sorting_expressions();
  expressions.emplace_back("_partition_id");
  const TableDdl& ddl = reference_table.ddl;
  if (ddl.engine == "ReplacingMergeTree" && !ddl.engine_arguments.empty()) {
    expressions.push_back(ddl.engine_arguments.front());
  }
  return expressions;
}

bool Table::requires_offline_swap() const {
  return !is_supported_on_all_nodes(is_replicated() ? &Dialect::supports_part_commands
                                                    : &Dialect::has_durable_drop_part);
}

bool Table::is_supported_on_all_nodes(bool (Dialect::*feature_predicate)() const) const {
  return std::ranges::all_of(
      get_nodes(), [&](const Node* node) { return (node->get_dialect().*feature_predicate)(); });
}

void Table::check_schema_unchanged() const {
  auto make_change_error = [](const std::string& object_description, const Server& server) {
    return NonRetryableError(
        "{} changed on node {} while the job was running; run the same command again to replan",
        object_description, server.get_name());
  };
  run_on_nodes(get_nodes(), [&](const Node& node) {
    if (!cluster->has_same_topology(node))
      throw make_change_error("cluster " + cluster->get_name(), node);
    if (read_local_table(node, local_name) != local_tables[node.index])
      throw make_change_error(local_name.to_string(), node);
    std::string create_sql =
        node.query_string("SELECT create_table_query FROM system.tables WHERE " +
                          distributed_table.name.build_filter_sql("name"));
    if (create_sql.empty()) return;
    auto engine_arguments = TableDdl::parse(create_sql).engine_arguments;
    if ((engine_arguments.size() > 3 ? engine_arguments[3] : "") !=
        distributed_table.sharding_key) {
      throw make_change_error("the sharding key of " + distributed_table.name.to_string(), node);
    }
  });
}

}  // namespace shunt::clickhouse
