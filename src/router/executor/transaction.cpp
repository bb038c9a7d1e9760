#include "router/executor/transaction.h"

#include <format>

namespace shunt::router {
namespace {

bool is_deadlock(const SqlError& error) { return error.get_sql_state() == "40001"; }

SqlError map_has_changed() {
  return {1213, "40001", "shunt: the map has changed; try restarting transaction"};
}

}  // namespace

void Transaction::set_characteristics(Characteristic next) {
  if (open()) {
    throw SqlError(
        1568, "25001",
        "Transaction characteristics can't be changed while a transaction is in progress");
  }
  std::erase(characteristics_, next);
  characteristics_.push_back(std::move(next));
}

void Transaction::begin(Opening opening) {
  begun_ = true;
  opening_ = std::move(opening);
}

void Transaction::chain(const std::function<void()>& end) {
  Opening next{.read_only = opening_.read_only, .read_write = opening_.read_write};
  if (next.read_only) next.sql = "START TRANSACTION READ ONLY";
  std::vector<Characteristic> kept = characteristics_;
  end();
  characteristics_ = std::move(kept);
  begin(std::move(next));
}

void Transaction::check() const {
  if (lost_.empty()) return;
  if (of_one_statement_) {
    throw SqlError(1614, "40000", std::format("shunt: the statement was undone, since {}", lost_));
  }
  throw SqlError(1614, "40000",
                 std::format("shunt: the transaction was rolled back, since {}; "
                             "send ROLLBACK and begin again",
                             lost_));
}

void Transaction::check_map(const sharding::TopologySnapshot& view, sharding::TableMask tables) {
  const uint64_t version = view.routing_schema->metadata.version;
  if (parts_.empty() || layout_->metadata.version == version) return;
  // What the maps between have changed is not known.
  const sharding::TableMask changed =
      version == layout_->metadata.version + 1
          ? sharding::get_table_mask(layout_->catalog.get_map().get_changed_tables(view.get_map()))
          : sharding::get_table_mask(view.get_map().get_table_names());
  if ((changed & tables) == 0) return;
  roll_back();
  throw map_has_changed();
}

const sharding::TableShards& Transaction::strays(const sharding::TopologySnapshot& view) {
  if (parts_.empty()) return view.routing_schema->metadata.misplaced_row_shards;
  for (const auto& [table, shards] : view.routing_schema->metadata.misplaced_row_shards) {
    strays_[table].insert(shards.begin(), shards.end());
  }
  return strays_;
}

BackendConnection& Transaction::beside(sharding::ShardId shard,
                                       const sharding::TopologySnapshot& view) {
  if (parts_.has(shard) && !links_.holds(shard, view)) lose(shard);
  return parts_.has(shard) ? links_.refresh(shard, view) : links_.open(shard, view);
}

bool Transaction::is_serializable() const {
  return settings_.is_serializable() ||
         std::ranges::any_of(characteristics_, &Characteristic::serializable);
}

// No server sees a deadlock across shards. But in each, some statement waits on one shard while
// its transaction holds locks on a higher one. Only such a statement is made to give up early.
std::vector<BackendConnection*> Transaction::join(const Route& route,
                                                  const sharding::TopologySnapshot& view) {
  if (route.is_spread() && !takes_statements()) {
    begin({});
    of_one_statement_ = true;
  }
  const bool locks = route.writes || route.locks || (takes_statements() && is_serializable());
  sharding::ShardId highest = locks && route.at_once ? route.shards.back() : sharding::ShardId{};
  for (const auto& [shard, part] : parts_.all()) {
    if (part.locks) highest = std::max(highest, shard);
  }
  hasty_ = route.shards.front() < highest;
  if (hasty_) joined_at_ = Clock::now();
  if (leader_ && takes_statements() && parts_.empty() && view.get_map().shards.contains(*leader_) &&
      view.shards.at(*leader_).node) {
    enter(*leader_, beside(*leader_, view), view);
  }
  std::vector<BackendConnection*> links;
  for (sharding::ShardId shard : route.shards) {
    BackendConnection& link = *links.emplace_back(&beside(shard, view));
    check();
    links_.set_hasty(shard, shard < highest);
    if (!takes_statements()) {
      for (const Characteristic& each : characteristics_) link.execute(each.sql);
    } else if (!parts_.has(shard)) {
      enter(shard, link, view);
    }
  }
  if (takes_statements()) {
    note(route, locks);
    strays(view);
  } else {
    characteristics_.clear();
  }
  return links;
}

// XA START can neither take a snapshot nor be read-only.
bool Transaction::is_preparable() const { return !opening_.snapshot && !opening_.read_only; }

void Transaction::enter(sharding::ShardId shard, BackendConnection& link,
                        const sharding::TopologySnapshot& view) {
  if (parts_.empty()) layout_ = view.routing_schema;
  for (const Characteristic& each : characteristics_) link.execute(each.sql);
  if (opening_.read_write) link.execute("SET TRANSACTION READ WRITE");
  parts_.begin(shard, link, opening_.sql, is_preparable(), layout_->metadata.cluster_id);
  for (const std::string& name : savepoints_)
    link.execute("SAVEPOINT " + mysql::quote_identifier(name));
}

void Transaction::note(const Route& route, bool locks) {
  if (route.writes && !is_preparable()) {
    const std::vector<sharding::ShardId> before = parts_.committers();
    if (route.shards.size() > 1 || (!before.empty() && before != route.shards)) {
      throw PreconditionError(
          "a transaction WITH CONSISTENT SNAPSHOT or READ ONLY cannot write to two shards");
    }
  }
  for (sharding::ShardId shard : route.shards) {
    parts_.at(shard).wrote |= route.writes;
    parts_.at(shard).locks |= locks;
  }
}

void Transaction::atomically(const Route& route, const std::function<void()>& statement) {
  if (of_one_statement_) return statement();
  auto on_each = [&](std::string_view sql, sharding::ShardId& at) {
    for (sharding::ShardId shard : route.shards)
      parts_.link(at = shard).send_request(Command::kQuery, sql);
    for (sharding::ShardId shard : route.shards) parts_.link(at = shard).read_result();
  };
  sharding::ShardId at{};
  on_each("SAVEPOINT _shunt_statement", at);
  try {
    statement();
  } catch (const Error& error) {
    links_.drain();
    const auto* told = dynamic_cast<const SqlError*>(&error);
    try {
      if (told == nullptr || !is_deadlock(*told)) on_each("ROLLBACK TO _shunt_statement", at);
    } catch (const Error&) {
      lose(at);
    }
    throw;
  }
}

void Transaction::lose(sharding::ShardId shard) {
  links_.drop(shard);
  const bool was_of_one_statement = of_one_statement_;
  roll_back();
  of_one_statement_ = was_of_one_statement;  // Then review() ends it, once the client is told.
  lost_ = std::format("its session on shard {} was lost", shard);
}

void Transaction::commit() {
  const bool writes = !parts_.committers().empty();
  // The locks of a part that only read may be what the write relies on.
  for (const auto& [shard, part] : parts_.all()) {
    const BackendConnection* link = links_.find(shard);
    if (!writes || (link != nullptr && !link->is_closed_by_peer())) continue;
    lost_ = std::format("its session on shard {} was lost", shard);
    break;
  }
  try {
    check();
    parts_.commit();
  } catch (const Error&) {
    roll_back();
    throw;
  }
  roll_back();  // The other parts have nothing to keep.
}

void Transaction::roll_back() {
  if (open()) characteristics_.clear();
  parts_.roll_back();
  begun_ = false;
  opening_ = {};
  of_one_statement_ = false;
  savepoints_.clear();
  layout_.reset();
  strays_.clear();
  lost_.clear();
}

void Transaction::savepoint(Savepoint action, const std::string& name) {
  check();
  auto known = std::ranges::find_if(
      savepoints_, [&](auto& each) { return mysql::is_same_identifier(each, name); });
  if (action != Savepoint::kSet && known == savepoints_.end()) {
    throw SqlError(1305, "42000", std::format("SAVEPOINT {} does not exist", name));
  }
  const char* verb = action == Savepoint::kSet        ? ""
                     : action == Savepoint::kRollBack ? "ROLLBACK TO "
                                                      : "RELEASE ";
  for (const auto& [shard, part] : parts_.all()) {
    parts_.link(shard).execute(std::format("{}SAVEPOINT {}", verb, mysql::quote_identifier(name)));
  }
  if (action != Savepoint::kSet) {
    savepoints_.erase(action == Savepoint::kRollBack ? known + 1 : known, savepoints_.end());
    return;
  }
  if (known != savepoints_.end()) savepoints_.erase(known);
  if (takes_statements()) savepoints_.push_back(name);
}

SqlError Transaction::review(const SqlError& error) {
  constexpr uint16_t kLockWaitTimeout = 1205;  // Or, if it comes at once, of a NOWAIT.
  if (std::exchange(hasty_, false) && error.get_code() == kLockWaitTimeout &&
      Clock::now() - joined_at_ >= sharding::kLeaseDuration) {
    roll_back();
    return {1213, "40001",
            "shunt: a lock was not to be had in time, perhaps for a deadlock across shards; try "
            "restarting transaction"};
  }
  constexpr uint16_t kNewerThanSnapshot = 1412;  // As the tables of a capturing trigger can be.
  if (error.get_code() == kNewerThanSnapshot && !strays_.empty()) {
    roll_back();
    return map_has_changed();
  }
  if (of_one_statement_ || (is_deadlock(error) && !parts_.empty())) roll_back();
  for (const auto& [shard, part] : std::map(parts_.all())) {
    try {
      parts_.link(shard).send_request(Command::kPing, "");
      parts_.link(shard).read_header();
    } catch (const Error&) {
      lose(shard);
      break;
    }
    if ((parts_.link(shard).get_last_ok_packet().status_flags & kInTransaction) != 0) continue;
    roll_back();
    break;
  }
  return error;
}

}  // namespace shunt::router
