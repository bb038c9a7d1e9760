#include "sharding/metadata/admin_client.h"

#include <format>
#include <ranges>

#include "base/parallel.h"
#include "base/retry.h"
#include "base/strings.h"
#include "mysql/client/connection_pool.h"
#include "mysql/client/named_lock.h"
#include "mysql/sql/dialect.h"

namespace shunt::sharding {

mysql::Connection connect_as_admin(const Accounts& accounts, const Url& node) {
  return mysql::ConnectionPool(
             accounts.get_admin_endpoint(node),
             {"wait_timeout = 86400", "sql_mode = ''", "completion_type = 'NO_CHAIN'"})
      .open_connection();
}

void retry_until_timeout(const std::function<void()>& action, milliseconds timeout,
                         const std::stop_token& stop_token) {
  try {
    call_with_retries({.timeout = timeout,
                       .backoff = {milliseconds(10), milliseconds(500)},
                       .stop_token = stop_token},
                      action);
  } catch (const RetryableError& error) {
    throw PreconditionError("{}", error.what());
  }
}

AdminClient::AdminClient(const std::map<ShardId, Shard>& shards, const Accounts& accounts)
    : accounts_(accounts) {
  for (const auto& [shard_id, shard] : shards) sessions_[shard_id].nodes = shard.nodes;
}

std::vector<ShardId> AdminClient::get_shard_ids() const {
  return sessions_ | std::views::keys | std::ranges::to<std::vector>();
}

mysql::Connection& AdminClient::get_connection(ShardId shard) {
  ShardSession& session = sessions_.at(shard);
  if (session.connection && (session.connection->is_open() || locked_shard_ == shard))
    return *session.connection;
  std::vector<std::optional<mysql::Connection>> writable_connections(session.nodes.size());
  std::vector<std::string> node_descriptions(session.nodes.size());
  run_in_parallel(session.nodes.size(), [&](size_t i) {
    try {
      mysql::Connection connection = connect_as_admin(accounts_, session.nodes[i]);
      const bool is_node_read_only = is_read_only(connection);
      node_descriptions[i] =
          session.nodes[i].get_address() + (is_node_read_only ? " is read-only" : " is writable");
      if (!is_node_read_only) writable_connections[i].emplace(std::move(connection));
    } catch (const RetryableError& error) {
      node_descriptions[i] = error.what();
    }
  });
  auto is_open = [](const auto& node_connection) { return node_connection.has_value(); };
  if (std::ranges::count_if(writable_connections, is_open) != 1) {
    throw RetryableError("shard {} requires exactly one writable node: {}", shard,
                         join_strings(node_descriptions, "; "));
  }
  const auto connection_it = std::ranges::find_if(writable_connections, is_open);
  return session.connection.emplace(std::move(**connection_it));
}

void AdminClient::wait_for_writable_nodes(milliseconds timeout, const std::stop_token& stop_token) {
  retry_until_timeout(
      [&] { for_each_in_parallel(get_shard_ids(), [&](ShardId shard) { get_connection(shard); }); },
      timeout, stop_token);
}

bool AdminClient::try_lock_cluster(ShardId metadata_shard, milliseconds timeout,
                                   milliseconds idle_timeout) {
  mysql::Connection& connection = get_connection(metadata_shard);
  connection.execute(std::format("SET SESSION wait_timeout = {}", idle_timeout.count() / 1000));
  const milliseconds lock_timeout = std::min<milliseconds>(timeout, std::chrono::minutes(5));
  if (mysql::try_acquire_named_lock(connection, build_lock_name_sql("shards"), lock_timeout)) {
    locked_shard_ = metadata_shard;
  }
  return locked_shard_ == metadata_shard;
}

void AdminClient::lock_cluster(const ShardMap& map) {
  if (try_lock_cluster(map.get_metadata_shard(), map.shard_wait_timeout, map.rollback_timeout))
    return;
  throw RetryableError(
      "another shard map or schema change holds the cluster lock on shard {}; retry after it "
      "finishes",
      map.get_metadata_shard());
}

ShardMetadata AdminClient::get_metadata(ShardId shard) {
  if (auto metadata = read_metadata(get_connection(shard))) return *metadata;
  throw NonRetryableError(
      "shard {} is missing its metadata table {}; restore it, or run `shunt shards apply`", shard,
      kMetadataTable);
}

void AdminClient::update_metadata(ShardId shard,
                                  const std::function<void(ShardMetadata&)>& modify_metadata) {
  ShardMetadata metadata = get_metadata(shard);
  modify_metadata(metadata);
  write_metadata(get_connection(shard), metadata);
}

bool AdminClient::publish_schema_epoch(ShardMetadata& authoritative_metadata,
                                       const std::vector<ShardId>& shards) {
  ++authoritative_metadata.schema_epoch;
  write_metadata(get_connection(authoritative_metadata.shard), authoritative_metadata);
  bool were_all_updated = true;
  for (ShardId shard : shards) {
    if (shard == authoritative_metadata.shard) continue;
    try {
      update_metadata(shard, [&](ShardMetadata& shard_metadata) {
        shard_metadata.schema_epoch =
            std::max(shard_metadata.schema_epoch, authoritative_metadata.schema_epoch);
      });
    } catch (const RetryableError&) {
      were_all_updated = false;
    }
  }
  return were_all_updated;
}

ShardMetadata AdminClient::recover_pending_change(ShardId metadata_shard,
                                                  const ShardMetadata& known_metadata) {
  const ShardMetadata stored_metadata = get_metadata(metadata_shard);
  const ShardMetadata& active_metadata =
      stored_metadata.version >= known_metadata.version ? stored_metadata : known_metadata;
  // A former metadata shard must not cancel pauses announced under a later map.
  const bool is_authoritative =
      active_metadata.parse_active_map().get_metadata_shard() == metadata_shard;
  // This write changes the revision, so a previous lock holder that is still running cannot commit.
  recover_shard(metadata_shard, stored_metadata, active_metadata, is_authoritative);
  if (is_authoritative && stored_metadata.pending_pause_mask != 0) {
    get_connection(metadata_shard)
        .execute(std::format("UPDATE {} SET marks = 0 WHERE router = ''", kPauseTable));
  }
  for (ShardId shard : get_shard_ids()) {
    try {
      const auto shard_metadata =
          shard == metadata_shard ? std::nullopt : read_metadata(get_connection(shard));
      if (!shard_metadata || shard_metadata->cluster_id != active_metadata.cluster_id) continue;
      // Verify that the lock's session is still connected. Had the lock expired before the read,
      // `shard_metadata` could belong to a later pause.
      get_connection(metadata_shard).execute("DO 0");
      recover_shard(shard, *shard_metadata, active_metadata, is_authoritative);
    } catch (const RetryableError&) {
      continue;
    }
  }
  return get_metadata(metadata_shard);
}

void AdminClient::recover_shard(ShardId shard, ShardMetadata shard_metadata,
                                const ShardMetadata& active_metadata, bool is_authoritative) {
  // A shard at version 0 joins the cluster only if its candidate map became the active map.
  const bool is_outdated =
      shard_metadata.version < active_metadata.version &&
      (shard_metadata.version > 0 || shard_metadata.candidate_map == active_metadata.map_json);
  if (!is_outdated && !(is_authoritative && shard_metadata.pending_pause_mask != 0 &&
                        shard_metadata.version <= active_metadata.version))
    return;
  mysql::Connection& connection = get_connection(shard);
  try {
    connection.execute("BEGIN");
    const bool should_reopen_fence = std::exchange(shard_metadata.is_fenced, false) && !is_outdated;
    if (is_outdated) shard_metadata.version = active_metadata.version;
    shard_metadata.map_json = active_metadata.map_json;
    shard_metadata.candidate_map.clear();
    shard_metadata.pending_pause_mask = 0;
    write_metadata(connection, shard_metadata);
    if (should_reopen_fence)
      connection.execute(std::format("UPDATE {} SET closed = FALSE WHERE id = 1", kFenceTable));
    connection.execute("COMMIT");
  } catch (const Error&) {
    if (connection.is_open()) connection.execute("ROLLBACK");
    throw;
  }
}

}  // namespace shunt::sharding
