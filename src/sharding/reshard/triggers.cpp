#include "sharding/reshard/triggers.h"

#include <format>

#include "base/parallel.h"
#include "base/strings.h"
#include "mysql/chunking/row_hasher.h"
#include "sharding/metadata/session_variables.h"
#include "sharding/reshard/fencing_token.h"

namespace shunt::sharding {
namespace {

constexpr std::string_view kCapturePrefix = "_shunt_capture";

// Returns a prefix of `table` plus its CRC, because the full name may be too long to embed in
// another identifier.
std::string abbreviate_table_name(const std::string& table) {
  std::string name_prefix = table.substr(0, 24);
  std::erase_if(name_prefix, [](unsigned char character) {
    return character >= 0x80 || std::isalnum(character) == 0;
  });
  return std::format("{}_{:08x}", to_lowercase(name_prefix), mysql::compute_crc32(table));
}

std::string build_signal_sql(std::string_view message) {
  return std::format("SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '{}';", message);
}

// A router that receives this error retries the statement with a newer map.
std::string build_fence_signal_sql(std::string_view reason) {
  return build_signal_sql(std::format("{}, {}", kFenceMessage, reason));
}

std::string build_wrong_shard_signal_sql(ShardId shard) {
  return build_fence_signal_sql(
      std::format("this row does not belong on shard {}; write through a router", shard));
}

std::string build_stale_router_signal_sql() {
  return build_fence_signal_sql("this router is behind");
}

// Returns an INSERT, an UPDATE and a DELETE trigger. `build_body` is called with "NEW." or "OLD.".
// They are AFTER triggers, so that AUTO_INCREMENT values are already assigned.
TriggerDefinitions build_row_triggers(
    std::string_view prefix, uint64_t version, const std::string& table,
    const std::function<std::string(std::string_view)>& build_body) {
  TriggerDefinitions triggers;
  for (std::string_view event : {"INSERT", "UPDATE", "DELETE"}) {
    const std::string trigger_name = std::format("{}{}_{}_{}", prefix, version,
                                                 abbreviate_table_name(table), to_lowercase(event));
    triggers[trigger_name] = std::format(
        "CREATE TRIGGER {} AFTER {} ON {} FOR EACH ROW IF {} IS NULL THEN {} {} END IF",
        trigger_name, event, mysql::quote_identifier(table), kJobSessionVariable,
        event == "INSERT" ? "" : build_body("OLD."), event == "DELETE" ? "" : build_body("NEW."));
  }
  return triggers;
}

// Returns the next CREATE or DROP TRIGGER statement for `shard`, or nullopt if it matches
// `trigger_plan`.
std::optional<std::string> find_next_trigger_ddl(const TriggerPlan& trigger_plan,
                                                 ShardConnections& connections, ShardId shard) {
  for (const auto& [shard_table, expected_triggers] : trigger_plan) {
    if (shard_table.first != shard) continue;
    const std::set<std::string> existing_triggers =
        list_internal_triggers(connections, shard, shard_table.second);
    for (const auto& [trigger_name, sql] : expected_triggers) {
      if (!existing_triggers.contains(trigger_name)) return sql;
    }
    for (const std::string& trigger_name : existing_triggers) {
      if (!expected_triggers.contains(trigger_name))
        return "DROP TRIGGER " + mysql::quote_identifier(trigger_name);
    }
  }
  return std::nullopt;
}

}  // namespace

std::string get_log_table_name(const std::string& table) {
  return std::format("{}log_{}", kInternalPrefix, abbreviate_table_name(table));
}

std::vector<mysql::Column> get_primary_key_columns(const mysql::Table& table) {
  std::vector<mysql::Column> columns;
  for (const std::string& column_name : table.get_primary_key()->columns)
    columns.push_back(*table.find_column(column_name));
  return columns;
}

std::string build_log_table_ddl(const mysql::Table& table) {
  size_t column_index = 0;
  const std::string columns =
      join_strings(get_primary_key_columns(table), ", ", [&](const mysql::Column& column) {
        return std::format("k{} {}{} NULL", column_index++, column.full_type,
                           column.collation.empty() ? "" : " COLLATE " + column.collation);
      });
  return std::format(
      "CREATE TABLE IF NOT EXISTS {} (seq BIGINT AUTO_INCREMENT PRIMARY KEY, session BIGINT"
      " UNSIGNED, {}) ENGINE = InnoDB",
      get_log_table_name(table.name.table), columns);
}

TriggerDefinitions build_capture_triggers(const MapDiff& map_diff, uint64_t version,
                                          const mysql::Table& table, ShardId shard, bool is_source,
                                          bool was_guarded) {
  const std::string& table_name = table.name.table;
  const bool is_shared = map_diff.new_map.shared_tables.contains(table_name);
  if (is_shared && !is_source) return {};
  const std::string fence_closed_sql =
      std::format("(SELECT closed FROM {} WHERE id = 1 LOCK IN SHARE MODE)", kFenceTable);
  TriggerDefinitions triggers =
      build_row_triggers(kCapturePrefix, version, table_name, [&](std::string_view row_prefix) {
        const std::string log_insert_sql = std::format(
            "INSERT INTO {} VALUES (NULL, CONNECTION_ID(), {});", get_log_table_name(table_name),
            join_strings(get_primary_key_columns(table), ", ", [&](const mysql::Column& column) {
              return std::string(row_prefix) + mysql::quote_identifier(column.name);
            }));
        if (is_shared) {
          return std::format("IF {} THEN IF {} < {} THEN {} END IF; ELSE {} END IF;",
                             fence_closed_sql, kMapVersionVariable, version,
                             build_stale_router_signal_sql(), log_insert_sql);
        }
        const std::string old_ownership_predicate =
            build_ownership_predicate(map_diff.old_map, table_name, shard, row_prefix);
        const std::string new_ownership_predicate =
            build_ownership_predicate(map_diff.new_map, table_name, shard, row_prefix);
        std::string body = std::format(
            "IF {0} < {1} - 1 THEN {2} ELSEIF {3} IS NOT TRUE THEN IF {4} IS NOT TRUE THEN {5} "
            "ELSEIF"
            " IFNULL({0}, (SELECT version FROM {6})) < {1} THEN {7} END IF;",
            kMapVersionVariable, version, build_stale_router_signal_sql(), old_ownership_predicate,
            new_ownership_predicate, build_wrong_shard_signal_sql(shard), kMetadataTable,
            build_signal_sql(
                "shunt: this meets the copy of a row that is being moved here from another shard"));
        if (is_source) {
          body += std::format(" ELSEIF {} IS NOT TRUE THEN IF {} THEN {} END IF; {}",
                              new_ownership_predicate, fence_closed_sql,
                              build_wrong_shard_signal_sql(shard), log_insert_sql);
        }
        return body + " END IF;";
      });
  std::erase_if(triggers, [&](const auto& entry) {
    return !is_source && !was_guarded && entry.first.ends_with("_insert");
  });
  return triggers;
}

// Routers with an older map are rejected even for rows that the shard owns, because their statement
// could match only the rows that did not move and so be applied partially.
TriggerDefinitions build_guard_triggers(const ShardMap& map, uint64_t version,
                                        const std::string& table, ShardId shard) {
  return build_row_triggers(kGuardTriggerPrefix, version, table, [&](std::string_view row_prefix) {
    return std::format("IF {} IS NOT TRUE THEN {} ELSEIF {} < {} THEN {} END IF;",
                       build_ownership_predicate(map, table, shard, row_prefix),
                       build_wrong_shard_signal_sql(shard), kMapVersionVariable, version,
                       build_stale_router_signal_sql());
  });
}

std::set<std::string> list_internal_triggers(ShardConnections& connections, ShardId shard,
                                             const std::string& table) {
  std::set<std::string> trigger_names;
  const mysql::QueryResult result = connections.get_pool(shard).execute(
      "SELECT TRIGGER_NAME FROM information_schema.TRIGGERS WHERE " +
      mysql::build_table_filter(connections.get_qualified_name(shard, table), "EVENT_OBJECT_SCHEMA",
                                "EVENT_OBJECT_TABLE"));
  for (const mysql::Row& row : result.rows) {
    if (row.front()->starts_with(kInternalPrefix)) trigger_names.insert(*row.front());
  }
  return trigger_names;
}

// DDL that waits for a table's metadata lock blocks the statements queued after it, and can
// deadlock with a transaction that has read the table and then writes it. The routers are therefore
// paused for each statement.
void reconcile_triggers(const TriggerPlan& trigger_plan, ShardConnections& connections,
                        WritePause& write_pause, milliseconds timeout,
                        const std::stop_token& stop_token) {
  std::map<ShardId, std::string> pending_ddl;
  auto refresh_pending_ddl = [&] {
    pending_ddl.clear();
    for (ShardId shard : connections.get_shard_ids()) {
      if (auto sql = find_next_trigger_ddl(trigger_plan, connections, shard))
        pending_ddl[shard] = std::move(*sql);
    }
  };
  auto execute_pending_ddl = [&] {
    for_each_in_parallel(pending_ddl, [&](const auto& entry) {
      connections.get_pool(entry.first).execute(entry.second, {write_pause.get_time_budget()});
    });
  };
  for (refresh_pending_ddl(); !pending_ddl.empty(); refresh_pending_ddl())
    write_pause.run_paused(execute_pending_ddl, timeout, stop_token, refresh_pending_ddl);
}

}  // namespace shunt::sharding
