#include "router/executor/gate.h"

#include <format>

namespace shunt::router {

void Gate::place(Route& route, const sharding::TopologySnapshot& view) {
  if (!route.shards.empty()) return;
  const bool has_home = view.get_map().shards.contains(site_.home);
  if (route.kind == Route::Kind::kHome && !has_home) {
    throw PreconditionError("this router's own shard, {}, is no longer in the map", site_.home);
  }
  sharding::ShardId chosen = has_home ? site_.home : view.get_map().get_metadata_shard();
  if (route.kind == Route::Kind::kAnywhere) {
    auto merit = [&, now = Clock::now()](sharding::ShardId shard) {
      return std::pair(view.shards.at(shard).is_serving(now), links_.find(shard) != nullptr);
    };
    for (const auto& [shard, nodes] : view.get_map().shards) {
      if (!merit(chosen).first && merit(shard) > merit(chosen)) chosen = shard;
    }
  }
  route.shards = {chosen};
}

std::optional<Gate::Obstacle> Gate::outage(const Passage& passage, Clock::time_point began,
                                           Purpose purpose) {
  const sharding::ShardMap& map = passage.view->get_map();
  const auto now = Clock::now();
  for (sharding::ShardId shard : passage.route.shards) {
    if (!map.shards.contains(shard)) throw RetryableError("shard {} has left the map", shard);
    const sharding::ShardStatus& standing = passage.view->shards.at(shard);
    if (standing.is_serving(now) && (standing.is_writable || !passage.route.writes)) continue;
    const bool silent = standing.error.empty();
    const auto since =
        silent ? began + sharding::kLeaseDuration : std::min(began, standing.error_start_time);
    return Obstacle{std::format("shard {} {}: {}", shard,
                                standing.is_serving(now) ? "takes no writes" : "is not available",
                                silent ? "it has not confirmed the map" : standing.error),
                    purpose == Purpose::kChange ? began + map.shard_wait_timeout
                                                : since + map.reconnect_timeout};
  }
  return std::nullopt;
}

std::optional<Gate::Obstacle> Gate::hold(const Passage& passage, Clock::time_point began,
                                         sharding::TableMask wanted) {
  const sharding::TopologySnapshot& view = *passage.view;
  const bool stays = passage.route.writes || (wanted & sharding::kAnyTransactionBit) != 0;
  const bool alerted = std::ranges::any_of(passage.route.shards, [&](sharding::ShardId shard) {
    return (view.shards.at(shard).pending_pause_mask & (wanted | ticket_.get_table_mask())) != 0;
  });
  // A whole hold may have come and gone since the view was taken.
  if ((!alerted || site_.traffic.has_valid_lease(Clock::now())) &&
      ticket_.try_acquire_tables(wanted, stays) &&
      (!alerted || site_.watch.get_snapshot()->routing_schema == view.routing_schema)) {
    return std::nullopt;
  }
  return Obstacle{std::format("the map is being changed, and shard {} has not said how that ended",
                              view.get_map().get_metadata_shard()),
                  began + view.get_map().rollback_timeout + 2 * sharding::kLeaseDuration, true};
}

// A restore fills its tables before its alert. A snapshot that is older may show a part of their
// rows, and no server would object.
void Gate::check_snapshots(const Passage& passage) const {
  for (sharding::ShardId shard : passage.route.shards) {
    const auto then = opened_under_->shards.find(shard);
    if (then == opened_under_->shards.end()) continue;
    const uint64_t whole =
        then->second.restore_count + (then->second.is_restoring(~sharding::TableMask{0}) ? 1 : 0);
    if (passage.view->shards.at(shard).restore_count <= whole) continue;
    throw SqlError(1213, "40001", "shunt: tables have been restored; try restarting transaction");
  }
}

// No hold succeeds once the session has `entered`, and a later reading tells of any before that.
std::optional<Gate::Obstacle> Gate::unheard_restore(const Passage& passage,
                                                    Clock::time_point entered) const {
  check_snapshots(passage);
  if (opened_under_->has_pending_pause(sharding::kRestoreBit)) return std::nullopt;
  const sharding::TableMask tables = sharding::get_table_mask(passage.route.tables);
  for (sharding::ShardId shard : passage.route.shards) {
    const sharding::ShardStatus& standing = passage.view->shards.at(shard);
    if (!standing.is_restoring(tables) || standing.poll_time >= entered) continue;
    return Obstacle{std::format("shard {} has not said whether its tables are restored", shard),
                    entered + sharding::kLeaseDuration + passage.view->get_map().reconnect_timeout};
  }
  return std::nullopt;
}

Passage Gate::pass(const Plan& plan, Purpose purpose) {
  const auto began = Clock::now();
  auto entered = Clock::time_point::max();
  for (;;) {
    const uint64_t changes = site_.traffic.get_change_count();
    Passage passage{site_.watch.get_snapshot()};
    const sharding::TopologySnapshot& view = *passage.view;
    Route& route = passage.route = plan(view);
    place(route, view);
    const bool joins = purpose == Purpose::kStatement && (!route.tables.empty() || route.writes);
    const sharding::TableMask wanted =
        !joins ? 0
               : sharding::get_table_mask(route.tables) |
                     (transaction_.takes_statements() ? sharding::kAnyTransactionBit : 0);
    const bool had_joined = transaction_.has_joined();
    if (joins || route.writes) transaction_.check_map(view, wanted | ticket_.get_table_mask());
    if (joins && !had_joined) {
      opened_under_ = transaction_.takes_statements() ? passage.view : nullptr;
      used_ = 0;
    }
    if (joins) turns_ = had_joined && opened_under_ != nullptr && (wanted & ~used_) != 0;
    auto blocked = outage(passage, began, purpose);
    if (!blocked && (joins || purpose == Purpose::kCommit)) blocked = hold(passage, began, wanted);
    if (joins && turns_) {
      entered = blocked ? Clock::time_point::max() : std::min(entered, Clock::now());
      if (!blocked) blocked = unheard_restore(passage, entered);
    }
    try {
      if (!blocked) passage.links = open_links(passage, joins);
      // Connecting takes time, and the lease must still hold when the statement leaves.
      if (!blocked) blocked = outage(passage, began, purpose);
      if (!blocked) used_ |= wanted;
      if (!blocked) return passage;
    } catch (const RetryableError& error) {
      const sharding::ShardMap& map = view.get_map();
      blocked = {error.what(), began + (purpose == Purpose::kChange ? map.shard_wait_timeout
                                                                    : map.reconnect_timeout)};
      links_.drain();
    }
    if (!had_joined && transaction_.is_of_one_statement()) transaction_.roll_back();
    if (joins) rest();
    if (Clock::now() >= blocked->until) throw RetryableError("{}", blocked->reason);
    if (!blocked->is_hold) {
      site_.watch.wait_for_change(passage.view);
    } else if (site_.watch.get_snapshot()->routing_schema == view.routing_schema) {
      site_.traffic.wait_for_change(changes);
    }
  }
}

std::vector<BackendConnection*> Gate::open_links(const Passage& passage, bool joins) {
  if (joins) return transaction_.join(passage.route, *passage.view);
  std::vector<BackendConnection*> links;
  for (sharding::ShardId shard : passage.route.shards) {
    links.push_back(&transaction_.beside(shard, *passage.view));
  }
  return links;
}

void Gate::rest() {
  if (transaction_.has_joined()) return;
  ticket_.release_tables();
  opened_under_.reset();
  turns_ = false;
}

// Whoever copies or deletes rows has first changed the shard's record, and waited out a lease. A
// restore does so only for its alert, since clients would wait. So under that alert, only a reading
// of the records that is later than the answers can tell whether they are all of the old tables.
void Gate::confirm(const Passage& passage, bool lacks_a_table) {
  const auto began = Clock::now();
  const sharding::TopologySnapshot& view = *passage.view;
  const Route& route = passage.route;
  auto any_shard = [&](auto test) { return std::ranges::any_of(route.shards, test); };
  // A transaction keeps its tables from being renamed.
  const bool may_straddle =
      !transaction_.has_joined() && (lacks_a_table || route.shards.size() > 1);
  auto is_in_doubt = [&](const sharding::TopologySnapshot& seen) {
    return may_straddle && any_shard([&](sharding::ShardId shard) {
             const sharding::ShardStatus& standing = seen.shards.at(shard);
             return standing.is_restoring(sharding::get_table_mask(route.tables)) &&
                    (lacks_a_table || standing.poll_time < began);
           });
  };
  auto has_lapsed = [&](sharding::ShardId shard) {
    return !view.shards.at(shard).is_serving(began);
  };
  if (!any_shard(has_lapsed) && !is_in_doubt(view)) return;
  auto is_mapped = [&](auto& table) {
    return view.get_catalog().find_table({"", table}) != nullptr;
  };
  if (!may_straddle && std::ranges::none_of(route.tables, is_mapped)) return;

  const sharding::ShardMetadata& then = view.routing_schema->metadata;
  for (;;) {
    const Passage later{site_.watch.get_snapshot(), {.shards = route.shards}};
    const sharding::ShardMetadata& now = later.view->routing_schema->metadata;
    if (now.version != then.version || now.reshard_count != then.reshard_count) throw Stale();
    auto is_restored = [&](sharding::ShardId shard) {
      return later.view->shards.at(shard).restore_count != view.shards.at(shard).restore_count;
    };
    const auto blocked = outage(later, began, Purpose::kAside);
    if (!blocked && turns_) check_snapshots(later);
    if (!blocked && may_straddle && any_shard(is_restored)) throw Stale();
    if (!blocked && !is_in_doubt(*later.view)) return;
    if (blocked && Clock::now() >= blocked->until) throw RetryableError("{}", blocked->reason);
    site_.watch.wait_for_change(later.view);
    if (!blocked && lacks_a_table) throw Stale();  // The hold is waited for at the gate.
  }
}

Passage Gate::to(Route::Kind kind, Purpose purpose) {
  return pass([&](const sharding::TopologySnapshot&) { return Route{kind}; }, purpose);
}

Passage Gate::to_all(const std::vector<std::string>& tables, bool writes, Purpose purpose) {
  return pass(
      [&](const sharding::TopologySnapshot& view) {
        return Route{Route::Kind::kMany, view.get_map().get_shard_ids(), writes, tables};
      },
      purpose);
}

void Gate::commit() {
  if (const auto shards = transaction_.committers(); !shards.empty()) {
    try {
      pass(
          [&](const sharding::TopologySnapshot&) { return Route{Route::Kind::kOne, shards, true}; },
          Purpose::kCommit);
    } catch (const SqlError&) {
      transaction_.roll_back();
      throw;
    } catch (const Error& error) {
      transaction_.roll_back();
      throw RetryableError("{}. The transaction is rolled back", error.what());
    }
  }
  transaction_.commit();
  rest();
}

}  // namespace shunt::router
