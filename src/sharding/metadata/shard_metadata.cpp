#include "sharding/metadata/shard_metadata.h"

#include <format>

#include "base/json.h"
#include "base/strings.h"
#include "mysql/sql/dialect.h"
#include "sharding/map/map_file.h"

namespace shunt::sharding {
namespace {

using nlohmann::json;

constexpr uint64_t kMetadataFormatVersion = 1;

mysql::QueryResult select_metadata_columns(mysql::Connection& connection,
                                           std::string_view columns) {
  try {
    return connection.execute(std::format("SELECT {} FROM {}", columns, kMetadataTable));
  } catch (const mysql::QueryError& error) {
    if (error.get_error_code() != mysql::kErrorNoSuchTable) throw;
    return {};
  }
}

// The SchemaChange strings are hex-encoded, since the statement is in its client's character set
// and JSON accepts only UTF-8.
json serialize_state(const ShardMetadata& metadata) {
  json state = {{"cluster", metadata.cluster_id},          {"shard", metadata.shard},
                {"candidate", metadata.candidate_map},     {"epoch", metadata.schema_epoch},
                {"alert", metadata.pending_pause_mask},    {"fenced", metadata.is_fenced},
                {"strays", metadata.misplaced_row_shards}, {"moves", metadata.reshard_count}};
  if (metadata.restore_count > 0) state["restores"] = metadata.restore_count;
  if (const auto& reshard = metadata.reshard) {
    state["move"] = {{"id", reshard->id},
                     {"version", reshard->source_version},
                     {"from", reshard->source_map},
                     {"to", reshard->target_map},
                     {"guarded", reshard->guarded_shards}};
  }
  if (const auto& schema_change = metadata.schema_change) {
    state["change"] = {{"sql", to_hex(schema_change->sql)},
                       {"tables", schema_change->tables},
                       {"done", schema_change->completed_shards}};
    if (schema_change->schema_before_ddl)
      state["change"]["before"] = to_hex(*schema_change->schema_before_ddl);
  }
  return state;
}

}  // namespace

void wait_for_lease_expiry() { sleep_for(kLeaseDuration + kLeaseDuration / 10); }

ShardMap ShardMetadata::parse_active_map() const { return parse_map(map_json, "the stored map"); }

std::optional<ShardMetadata> read_metadata(mysql::Connection& connection) try {
  const mysql::QueryResult query_result =
      select_metadata_columns(connection, "format, revision, version, map, state, run");
  if (query_result.rows.empty()) return std::nullopt;
  if (query_result.get_uint64() != kMetadataFormatVersion) {
    throw PreconditionError(
        "table {} has format version {}, but this shunt supports only {}; upgrade shunt",
        kMetadataTable, query_result.get_uint64(), kMetadataFormatVersion);
  }
  const json state = json::parse(query_result.get_string(0, 4));
  ShardMetadata metadata{query_result.get_string(0, 1),
                         state.at("cluster"),
                         state.at("shard"),
                         query_result.get_uint64(0, 2),
                         query_result.get_string(0, 3),
                         state.at("candidate"),
                         state.at("epoch")};
  metadata.fencing_token = query_result.get_string(0, 5);
  state.at("alert").get_to(metadata.pending_pause_mask);
  state.at("fenced").get_to(metadata.is_fenced);
  state.at("strays").get_to(metadata.misplaced_row_shards);
  state.at("moves").get_to(metadata.reshard_count);
  metadata.restore_count = state.value("restores", uint64_t{0});
  if (state.contains("move")) {
    const json& reshard = state["move"];
    metadata.reshard = {reshard.at("id"), reshard.at("version"), reshard.at("from"),
                        reshard.at("to"), reshard.at("guarded")};
  }
  if (state.contains("change")) {
    const json& schema_change = state["change"];
    auto decode_hex_field = [&](const char* field) {
      return from_hex(schema_change.at(field).get<std::string>());
    };
    metadata.schema_change = {decode_hex_field("sql"), schema_change.at("tables"),
                              schema_change.at("done")};
    if (schema_change.contains("before"))
      metadata.schema_change->schema_before_ddl = decode_hex_field("before");
  }
  return metadata;
} catch (const json::exception& error) {
  throw NonRetryableError("the `state` column of table {} is corrupt: {}", kMetadataTable,
                          error.what());
}

std::string read_revision(mysql::Connection& connection) {
  return select_metadata_columns(connection, "revision").get_string();
}

void write_metadata(mysql::Connection& connection, ShardMetadata& metadata) {
  const std::string revision = generate_random_token();
  const std::string assignments_sql = std::format(
      "format = {}, revision = '{}', version = {}, run = {}, map = {}, state = {}",
      kMetadataFormatVersion, revision, metadata.version,
      mysql::quote_literal(metadata.fencing_token), mysql::quote_literal(metadata.map_json),
      mysql::quote_literal(serialize_state(metadata).dump()));
  if (metadata.revision.empty()) {
    connection.execute(std::format(
        "CREATE TABLE IF NOT EXISTS {} (id INT PRIMARY KEY, format INT NOT NULL, revision CHAR(12)"
        " NOT NULL, version BIGINT NOT NULL, run CHAR(12) NOT NULL, map LONGTEXT NOT NULL,"
        " state LONGTEXT NOT NULL) ENGINE = InnoDB CHARACTER SET utf8mb4",
        kMetadataTable));
  }
  const std::string write_sql =
      metadata.revision.empty()
          ? std::format("INSERT IGNORE {} SET id = 1, {}", kMetadataTable, assignments_sql)
          : std::format("UPDATE {} SET {} WHERE id = 1 AND revision = {}", kMetadataTable,
                        assignments_sql, mysql::quote_literal(metadata.revision));
  if (connection.execute(write_sql).affected_row_count != 1) {
    throw RetryableError(
        "another shunt process has modified the metadata of shard {}; retry the operation",
        metadata.shard);
  }
  metadata.revision = revision;
}

std::string build_lock_name_sql(std::string_view purpose) {
  return std::format("CONCAT('shunt {} ', LEFT(SHA2(DATABASE(), 256), 32))", purpose);
}

bool is_read_only(mysql::Connection& connection) {
  return !is_in_word_list(connection.execute("SELECT @@read_only").get_string(), "0 OFF");
}

}  // namespace shunt::sharding
