#include "router/executor/broadcast.h"

#include <algorithm>
#include <format>

#include "base/strings.h"
#include "mysql/client/named_lock.h"

namespace shunt::router {
namespace {

std::map<sharding::ShardId, sharding::Shard> serving_nodes(const sharding::TopologySnapshot& view) {
  std::map<sharding::ShardId, sharding::Shard> shards;
  for (const auto& [id, standing] : view.shards) shards[id].nodes = {*standing.node};
  return shards;
}

bool same_words(const Query& one, const Query& other) {
  return std::ranges::equal(one.tokens(), other.tokens(), [](auto& mine, auto& theirs) {
    return mine.key.empty() || theirs.key.empty() ? mine.text == theirs.text
                                                  : mine.key == theirs.key;
  });
}

}  // namespace

Broadcast::Broadcast(const Site& site, Links& links, const Passage& passage)
    : links_(links), passage_(passage), control_(serving_nodes(*passage.view), site.accounts) {
  const sharding::ShardMetadata& known = passage.view->routing_schema->metadata;
  if (!control_.try_lock_cluster(keeper(), std::max(passage.view->get_map().shard_wait_timeout,
                                                    sharding::kLeaseDuration))) {
    throw RetryableError("another change to all shards is under way; try again after it");
  }
  kept_ = control_.recover_pending_change(keeper(), known);
  if (kept_.version != known.version) throw RetryableError("the map has just changed; try again");
  if (kept_.reshard) {
    throw PreconditionError(
        "rows are being moved; change tables when `shunt shards apply` has finished");
  }
}

std::string Broadcast::shapes(sharding::ShardId shard, const std::vector<std::string>& tables) {
  return join_strings(tables, ";\n", [&](auto& table) {
    return sharding::read_schema_or_empty(control_.get_connection(shard), table);
  });
}

void Broadcast::take_up(const Query& query) {
  if (const auto& earlier = kept_.schema_change) {
    if (same_words(query, query.with_text(earlier->sql))) return;
    const std::string first = shapes(keeper(), earlier->tables);
    for (sharding::ShardId shard : passage_.route.shards) {
      if (shapes(shard, earlier->tables) == first) continue;
      throw PreconditionError(
          "first finish this half-done change by sending it again, or undo it on each shard: {}",
          earlier->sql);
    }
  }
  kept_.schema_change = {query.sql(), passage_.route.tables};
}

void Broadcast::change_one(sharding::ShardId shard, BackendConnection& link, const Query& query,
                           OkPacket& outcome) {
  sharding::SchemaChange& change = *kept_.schema_change;
  // The statement of a router that has died may still be running, and its session holds this.
  const std::string lock = sharding::build_lock_name_sql("change");
  if (!mysql::try_acquire_named_lock(link, lock, std::chrono::seconds(30))) {
    throw RetryableError("an earlier change is still running on shard {}", shard);
  }
  const std::string release = std::format("DO RELEASE_LOCK({})", lock);
  const std::string before = shapes(shard, change.tables);
  if (change.schema_before_ddl.value_or(before) == before) {
    change.schema_before_ddl = before;
    store();
    try {
      link.execute(query.sql());
    } catch (const SqlError&) {
      link.execute(release);
      if (shapes(shard, change.tables) == before) change.schema_before_ddl.reset();
      throw;
    }
    outcome.affected_rows += link.get_last_ok_packet().affected_rows;
    outcome.warning_count =
        std::max(outcome.warning_count, link.get_last_ok_packet().warning_count);
  }
  change.schema_before_ddl.reset();
  change.completed_shards.push_back(shard);
  store();
  link.execute(release);
}

// When this returns, no router goes by the old definitions.
void Broadcast::announce(bool reshaped) {
  kept_.schema_epoch =
      std::max(kept_.schema_epoch, passage_.view->routing_schema->metadata.schema_epoch);
  // If a shard is away, routers hear it from the others.
  control_.publish_schema_epoch(kept_, passage_.route.shards);
  const sharding::Catalog& catalog = passage_.view->get_catalog();
  auto is_mapped = [&](const std::string& table) {
    return catalog.find_table({"", table}) != nullptr;
  };
  if (reshaped && std::ranges::any_of(passage_.route.tables, is_mapped))
    sharding::wait_for_lease_expiry();
}

OkPacket Broadcast::change_tables(const Query& query) {
  const std::string at_first =
      kept_.schema_change ? "" : shapes(keeper(), passage_.route.tables) + ";";
  take_up(query);
  const auto& shards = passage_.route.shards;
  if (passage_.view->get_map().shared_tables.contains(passage_.route.tables.front())) {
    links_.lockstep(shards, true);
  }
  OkPacket outcome;
  for (size_t i = 0; i < shards.size(); ++i) {
    if (std::ranges::contains(kept_.schema_change->completed_shards, shards[i])) continue;
    auto half_done = [&](const Error& error) {
      const auto& done = kept_.schema_change->completed_shards;
      return std::format(
          "{}. The change is {}; send it again to finish it on shard {} and the rest", error.what(),
          done.empty() ? "begun" : "done on " + sharding::format_shard_list(done), shards[i]);
    };
    try {
      change_one(shards[i], *passage_.links[i], query, outcome);
    } catch (const SqlError& error) {
      if (kept_.schema_change->completed_shards.empty() &&
          !kept_.schema_change->schema_before_ddl) {
        kept_.schema_change.reset();
        store();
        throw;
      }
      announce(true);
      throw SqlError(error.get_code(), error.get_sql_state(), half_done(error));
    } catch (const RetryableError& error) {
      links_.drop(shards[i]);
      throw RetryableError("{}", half_done(error));
    }
  }
  kept_.schema_change.reset();
  announce(at_first != shapes(keeper(), passage_.route.tables) + ";");
  return outcome;
}

}  // namespace shunt::router
