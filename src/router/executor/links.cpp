#include "router/executor/links.h"

#include <format>

#include "router/analyzer/strays.h"

namespace shunt::router {

std::unique_ptr<BackendConnection> Links::connect(sharding::ShardId shard, const Url& node,
                                                  milliseconds timeout) const {
  // If it is this router that has been frozen, its view needs a moment to catch up.
  auto check = [this, shard, address = node.get_address(), timeout, doubts = 0]() mutable {
    if (client_.socket.is_closed_by_peer()) throw RetryableError("the client has gone");
    const auto view = site_.watch.get_snapshot();
    const auto standing = view->shards.find(shard);
    const bool lost =
        standing == view->shards.end() || standing->second.is_node_lost(address, timeout);
    doubts = lost ? doubts + 1 : 0;
    if (doubts > 1) throw RetryableError("it has stopped serving the shard");
  };
  return std::make_unique<BackendConnection>(BackendConnection::Options{
      .display_name = std::format("shard {} at {}", shard, node.get_address()),
      .endpoint = site_.accounts.get_user_endpoint(client_.login.user, node),
      .tls_context = site_.shard_tls,
      .capabilities =
          client_.login.capabilities & (kClientFoundRows | kClientIgnoreSpace | kClientInteractive),
      .collation = client_.login.collation,
      .connect_timeout = timeout,
      .wait_callback = check});
}

BackendConnection* Links::find(sharding::ShardId shard) {
  const auto seat = seats_.find(shard);
  return seat == seats_.end() || seat->second.link->is_broken() ? nullptr : seat->second.link.get();
}

bool Links::holds(sharding::ShardId shard, const sharding::TopologySnapshot& view) {
  if (find(shard) == nullptr) return false;
  Seat& seat = seats_.at(shard);
  const Url& node = *view.shards.at(shard).node;
  const auto now = Clock::now();
  // The server may have closed an idle link, and then the next statement need not fail.
  const bool idle = now - std::exchange(seat.used, now) > milliseconds(50);
  return seat.node.port == node.port && seat.node.host == node.host &&
         seat.node.path == node.path && !(idle && seat.link->is_closed_by_peer());
}

BackendConnection& Links::open(sharding::ShardId shard, const sharding::TopologySnapshot& view) {
  if (!holds(shard, view)) {
    drop(shard);
    if (lost_irreplaceable_) {
      throw SqlError(1158, "08S01",
                     std::format("shunt: the session on shard {} is lost, with its "
                                 "named locks and temporary tables",
                                 shard));
    }
    const Url& node = *view.shards.at(shard).node;
    auto link = connect(shard, node, view.get_map().reconnect_timeout);
    site_.roster.with(client_.number, [&](Roster::Entry& entry) {
      entry.sessions[shard] = {node, link->get_connection_id()};
    });
    seats_[shard] = {.link = std::move(link), .node = node, .used = Clock::now()};
  }
  return refresh(shard, view);
}

BackendConnection& Links::refresh(sharding::ShardId shard, const sharding::TopologySnapshot& view) {
  Seat& seat = seats_.at(shard);
  const uint64_t version = view.routing_schema->metadata.version;
  if (seat.settings == settings_.version() && seat.map_version == version) return *seat.link;
  std::vector<std::string> statements = settings_.since(seat.settings);
  if (seat.map_version != version) {
    const sharding::AutoIncrementConfig stride =
        sharding::AutoIncrementConfig::for_shard(view.get_map(), shard);
    statements.push_back(std::format(
        "SET auto_increment_increment = {}, auto_increment_offset = {}, {} = {}, {} = {},"
        " timestamp = {}",
        stride.increment, stride.offset, sharding::kShardVariable, shard,
        sharding::kMapVersionVariable, version, settings_.literal("timestamp", "DEFAULT")));
  }
  for (const std::string& sql : statements) seat.link->send_request(Command::kQuery, sql);
  for (size_t i = 0; i < statements.size(); ++i) seat.link->read_result();
  seat.settings = settings_.version();
  seat.map_version = version;
  return *seat.link;
}

void Links::lockstep(const std::vector<sharding::ShardId>& shards, bool counts_alike) {
  const std::string sql =
      std::format("SET last_insert_id = 0, timestamp = {}{}",
                  seats_.at(shards.front())
                      .link->execute("SELECT CAST(@@timestamp AS DECIMAL(20, 6)) LIMIT 1")
                      .get_string(),
                  counts_alike ? ", auto_increment_increment = 1, auto_increment_offset = 1" : "");
  for (sharding::ShardId shard : shards) {
    seats_.at(shard).map_version = 0;
    seats_.at(shard).link->send_request(Command::kQuery, sql);
  }
  for (sharding::ShardId shard : shards) seats_.at(shard).link->read_result();
}

void Links::set_hasty(sharding::ShardId shard, bool hasty) {
  Seat& seat = seats_.at(shard);
  if (seat.hasty == hasty) return;
  const std::string_view seconds = hasty ? "2" : "DEFAULT";
  seat.link->execute(std::format("SET innodb_lock_wait_timeout = {}",
                                 settings_.literal("innodb_lock_wait_timeout", seconds)));
  seat.hasty = hasty;
}

void Links::drop(sharding::ShardId shard) {
  const auto seat = seats_.extract(shard);
  if (!seat) return;
  lost_irreplaceable_ |= seat.mapped().irreplaceable;
  site_.roster.with(client_.number, [&](Roster::Entry& entry) { entry.sessions.erase(shard); });
}

void Links::drain() {
  std::vector<sharding::ShardId> broken;
  for (auto& [shard, seat] : seats_) {
    seat.link->drain_responses();
    if (seat.link->is_broken()) broken.push_back(shard);
  }
  for (sharding::ShardId shard : broken) drop(shard);
}

uint32_t Links::statement(sharding::ShardId shard, uint32_t id, const std::string& sql) {
  const auto& known = seats_.at(shard).statements;
  const auto found = known.find(id);
  return found != known.end() && found->second.first == sql ? found->second.second
                                                            : prepare(shard, id, sql).id;
}

PreparedStatementInfo Links::prepare(sharding::ShardId shard, uint32_t id, const std::string& sql) {
  Seat& seat = seats_.at(shard);
  if (const auto old = seat.statements.extract(id)) seat.link->close_statement(old.mapped().second);
  PreparedStatementInfo prepared = seat.link->prepare_statement(sql);
  seat.statements[id] = {sql, prepared.id};
  return prepared;
}

void Links::close_statement(uint32_t id) {
  for (auto& [shard, seat] : seats_) {
    const auto old = seat.statements.extract(id);
    if (old && !seat.link->is_broken()) seat.link->close_statement(old.mapped().second);
  }
}

}  // namespace shunt::router
