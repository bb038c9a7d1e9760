#include <format>

#include "base/strings.h"
#include "router/executor/broadcast.h"
#include "router/executor/executor.h"
#include "router/executor/table_change.h"

namespace shunt::router {

void Executor::command(const Query& query) {
  mysql::TokenStream words = query.words();
  if (words.is_at_end()) return reply_.write_ok();
  if (words.matches_token("commit rollback") && !words.matches_token("to", 1) &&
      !words.matches_token("to", 2)) {
    return end_transaction(query);
  }
  if (words.matches_token("savepoint release rollback")) return savepoint(query);
  if (words.matches_token("begin") || words.accept_phrase("start transaction")) return begin(query);
  if (words.matches_token("set")) return set(query);
  if (words.matches_token("show")) return show(query);
  if (words.matches_token("explain describe desc")) return explain(query);
  if (words.matches_token("create alter drop truncate rename")) return change_tables(query);
  if (words.matches_token("analyze optimize check")) return maintain(query);
  if (words.matches_token("lock unlock")) return lock_tables(query);
  if (words.matches_token("kill")) return kill(query);
  if (words.matches_token("help")) return relay(query, gate_.to(Route::Kind::kAnywhere));
  if (words.accept_token("use")) {
    use(words.parse_identifier());
    return reply_.write_ok();
  }
  throw PreconditionError("the router does not run {} statements",
                          words.peek_token().text.substr(0, 40));
}

void Executor::relay(const Query& query, const Passage& passage) {
  BackendConnection& link = *passage.links.front();
  link.send_request(query.sql(), encoding_);
  reply_.relay_rows(link);
  finish(passage, link.get_last_ok_packet());
}

void Executor::use(const std::string& database) {
  const auto view = site_.watch.get_snapshot();
  if (view->get_catalog().is_sharded_database(database)) return;
  throw SqlError(1049, "42000",
                 std::format("Unknown database '{}'; this router serves '{}'", database,
                             view->get_map().shards.begin()->second.get_database()));
}

std::vector<std::string> Executor::list_fields(std::string_view body) {
  return gate_.to(Route::Kind::kAnywhere).links.front()->list_fields(body);
}

void Executor::begin(const Query& query) {
  mysql::TokenStream words = query.words();
  if (words.consume_token().key == "start") words.consume_token();
  while (words.accept_token("work , read only write with consistent snapshot")) {
  }
  words.expect_end();
  if (transaction_.open()) gate_.commit();
  transaction_.begin({query.sql(), query.has("snapshot"), query.has("only"), query.has("write")});
  // The client asks for its snapshots now, and not when a shard is first needed.
  if (query.has("snapshot")) {
    try {
      gate_.to_all({""}, false, Gate::Purpose::kStatement);
    } catch (const Error&) {
      transaction_.roll_back();
      throw;
    }
  }
  reply_.write_ok();
}

void Executor::end_transaction(const Query& query) {
  mysql::TokenStream words = query.words();
  const bool commits = words.consume_token().key == "commit";
  words.accept_token("work");
  const bool chains = !words.accept_phrase("and no chain") && words.accept_phrase("and chain");
  const bool releases = !words.accept_phrase("no release") && words.accept_token("release");
  words.expect_end();
  auto end = [&] { commits ? gate_.commit() : transaction_.roll_back(); };
  chains ? transaction_.chain(end) : end();
  released_ = releases;
  facts_.row_count = 0;
  reply_.write_ok();
}

void Executor::savepoint(const Query& query) {
  using Action = Transaction::Savepoint;
  mysql::TokenStream words = query.words();
  const std::string verb = words.consume_token().key;
  if (verb == "rollback") {
    words.accept_token("work");
    words.expect_token("to");
  }
  if (verb != "savepoint") words.accept_token("savepoint");
  const std::string name = words.parse_identifier();
  words.expect_end();
  transaction_.savepoint(verb == "savepoint"  ? Action::kSet
                         : verb == "rollback" ? Action::kRollBack
                                              : Action::kRelease,
                         name);
  reply_.write_ok();
}

void Executor::set(const Query& query) {
  mysql::TokenStream words = query.words();
  words.consume_token();
  if (words.accept_token("transaction")) {
    while (words.accept_token(
        "isolation level read repeatable committed uncommitted serializable only write ,")) {
    }
    words.expect_end();
    transaction_.set_characteristics({query.sql(), query.has("serializable")});
    return reply_.write_ok();
  }
  const bool role = words.matches_token("role");
  const auto assigned = role ? std::vector<Settings::Assigned>()
                             : Settings::assigned(words, site_.watch.get_snapshot()->get_catalog());
  std::vector<std::string> variables;
  bool autocommit = settings_.autocommit();
  for (const auto& [variable, value] : assigned) {
    variables.push_back(variable);
    if (variable != "autocommit" || !transaction_.open()) continue;
    // Turning it on commits, and the shard that runs the SET would commit only its own part.
    const std::string word = is_in_word_list(to_lowercase(value), "on off default")
                                 ? value
                                 : ask_any(std::format("SELECT {} LIMIT 1", value)).get_string();
    if (!std::exchange(autocommit, !is_in_word_list(to_lowercase(word), "0 off false")) &&
        autocommit)
      gate_.commit();
  }
  const bool reads = query.has("from");
  const Passage passage = gate_.pass(
      [&](const sharding::TopologySnapshot& view) {
        Route route = reads ? Route{.kind = Route::Kind::kHome, .tables = {""}} : Route();
        send_to_keeper(route, query.tokens(), view.get_map());
        return route;
      },
      Gate::Purpose::kStatement);
  const sharding::ShardId shard = passage.route.shards.front();
  BackendConnection& link = *passage.links.front();
  if (passage.route.takes_named_lock) links_.mark_irreplaceable(shard);
  link.execute(query.sql());
  const OkPacket outcome = link.get_last_ok_packet();
  try {
    role ? settings_.set_role(query.sql()) : settings_.read_back(variables, link);
  } catch (const Error&) {
    links_.drop(shard);
    throw;
  }
  links_.mark_current(shard);
  text_keys_.forget();
  finish(passage, outcome);
}

void Executor::change_tables(const Query& query) {
  const TableChange change =
      TableChange::read(query.words(), site_.watch.get_snapshot()->get_catalog());
  auto is_temporary = [&](const std::string& table) { return temporary_tables_.contains(table); };
  if (change.temporary || (!change.creates && std::ranges::any_of(change.tables, is_temporary))) {
    if (!change.temporary && !std::ranges::all_of(change.tables, is_temporary)) {
      throw PreconditionError("change temporary tables and others in statements of their own");
    }
    if (!change.temporary) gate_.commit();
    const Passage passage = gate_.to(Route::Kind::kHome);
    relay(query, passage);
    links_.mark_irreplaceable(passage.route.shards.front());
    for (const std::string& table : change.tables) {
      if (change.creates) temporary_tables_.insert(table);
      if (change.drops) temporary_tables_.erase(table);
    }
    transaction_.lead_with(temporary_tables_.empty() ? std::nullopt : std::optional(site_.home));
    return;
  }
  gate_.commit();
  const Passage passage = gate_.to_all(change.tables, true, Gate::Purpose::kChange);
  const OkPacket outcome = Broadcast(site_, links_, passage).change_tables(query);
  finish(passage, outcome);
  last_shards_.resize(1);
}

// A server cannot hold table locks and an XA transaction at once. A dump asks for them only to load
// faster, and shows that by turning unique checks off.
void Executor::lock_tables(const Query& query) {
  if (query.words().matches_token("lock")) {
    if (settings_.literal("unique_checks", "") != "0" || query.tokens().end()[-2].key != "write") {
      throw PreconditionError(
          "the router does not run LOCK TABLES; use a transaction, and give mariadb-dump "
          "--single-transaction");
    }
    gate_.commit();
  }
  reply_.write_ok();
}

void Executor::kill(const Query& query) {
  mysql::TokenStream words = query.words();
  words.consume_token();
  const bool only_query =
      words.accept_token("query connection") && words.get_previous_token().key == "query";
  const auto number =
      static_cast<uint32_t>(std::strtoul(words.consume_token().text.c_str(), nullptr, 10));
  words.expect_end();
  std::optional<Roster::Entry> victim;
  site_.roster.with(number, [&](Roster::Entry& entry) {
    victim = entry;
    if (!only_query && entry.user == client_.login.user) entry.socket->interrupt();
  });
  if (!victim) throw SqlError(1094, "HY000", std::format("Unknown thread id: {}", number));
  if (victim->user != client_.login.user) {
    throw SqlError(1095, "HY000", std::format("You are not owner of thread {}", number));
  }
  for (const auto& [shard, session] : victim->sessions) {
    try {
      links_.connect(shard, session.first, site_.watch.get_snapshot()->get_map().reconnect_timeout)
          ->execute(std::format("KILL QUERY {}", session.second));
    } catch (const Error&) {
      continue;  // That session has ended already.
    }
  }
  reply_.write_ok();
}

}  // namespace shunt::router
