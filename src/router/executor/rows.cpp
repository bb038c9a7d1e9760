#include "base/strings.h"
#include "router/analyzer/strays.h"
#include "router/executor/executor.h"

namespace shunt::router {
namespace {

std::string with_splices(const Query& query, const std::vector<mysql::TextEdit>& splices) {
  return apply_edits(query.sql(), {0, query.sql().size()}, splices);
}

bool is_from_a_fence(const SqlError& error) {
  return error.get_code() == 1644 &&
         std::string_view(error.what()).starts_with(sharding::kFenceMessage);
}

}  // namespace

Route Executor::plan(const Query& query, const sharding::TopologySnapshot& view,
                     const StatementParameters* parameters) {
  if (keyed_layout_ != view.routing_schema) text_keys_.forget();
  keyed_layout_ = view.routing_schema;
  if (query.is_local() || query.tree() == nullptr) {
    if (!query.is_local() && mentions_the_map(query.tokens(), view.get_catalog())) {
      throw PreconditionError("{}", query.complaint());
    }
    Route unread{.kind = Route::Kind::kHome,
                 .writes = !query.is_select() && !query.words().matches_token("do")};
    for (const mysql::Token& token : query.tokens()) {
      if (token.is_identifier()) unread.tables.push_back(token.text);  // Any of them may be one.
    }
    unread.counting = query.is_select() ? Route::Counting::kNo : Route::Counting::kUnknown;
    unread.locks = true;
    if (!query.is_local()) send_to_keeper(unread, query.tokens(), view.get_map());
    if (query.is_local()) {
      unread.splices = without_strays(query.tree(), query.tokens(), view.get_catalog(),
                                      transaction_.strays(view));
    }
    return unread;
  }
  Keys::Parameter value;
  if (parameters != nullptr)
    value = [&](int at) { return parameters->to_sql_literal(at, query.quoting()); };
  Keys keys(query.sql(), value, text_keys_);
  Route found = route(*query.tree(), view.get_catalog(), keys);
  if (found.kind == Route::Kind::kAnywhere) send_to_keeper(found, query.tokens(), view.get_map());
  if (!query.calls("found_rows")) return found;
  if (last_selected_.size() > 1 || !found.tables.empty()) {
    throw PreconditionError("FOUND_ROWS() works only by itself, after a SELECT on one shard");
  }
  found.shards = last_selected_;
  return found;
}

// A statement that has come too late for its map has changed nothing, and goes again.
void Executor::rows(const Query& query, PreparedQuery* prepared) {
  const StatementParameters* parameters = prepared != nullptr ? &prepared->parameters : nullptr;
  for (std::optional<Clock::time_point> deadline;;) {
    transaction_.check();
    const Passage passage = gate_.pass(
        [&](const sharding::TopologySnapshot& view) { return plan(query, view, parameters); },
        Gate::Purpose::kStatement);
    try {
      return attempt(query, passage, prepared);
    } catch (const Gate::Stale&) {
      if (reply_.has_rows()) throw;
    } catch (const SqlError& error) {
      if (!deadline)
        deadline =
            Clock::now() + passage.view->get_map().reconnect_timeout + sharding::kLeaseDuration;
      if (!is_from_a_fence(error) || reply_.has_rows() || Clock::now() > deadline) throw;
      site_.watch.wait_for_change(passage.view);
    }
    links_.drain();
    if (transaction_.is_of_one_statement()) transaction_.roll_back();
    gate_.rest();
  }
}

void Executor::attempt(const Query& query, const Passage& passage, PreparedQuery* prepared) try {
  const Route& route = passage.route;
  if (query.is_select()) last_selected_ = route.shards;
  if (route.is_spread()) return on_several(query, passage, prepared);
  const ResponseWriter::ScopedHeaderCheck fresh(reply_, [&] {
    if (!passage.route.writes) gate_.confirm(passage);
  });
  if (route.kind != Route::Kind::kMany) return on_one(query, passage, prepared);
  with_merge(query, passage, prepared, [&](Merge& merge) {
    finish(passage, {.warning_count = merge.run(passage.links, encoding_, reply_)});
  });
} catch (const SqlError& error) {
  // A row that was left behind may have caused it. A rollback must be told, though.
  if (error.get_code() != 1205 && error.get_sql_state() != "40001") {
    gate_.confirm(passage, error.get_code() == mysql::kErrorNoSuchTable);
  }
  throw;
}

void Executor::on_one(const Query& query, const Passage& passage, PreparedQuery* prepared) {
  const Route& route = passage.route;
  BackendConnection& link = *passage.links.front();
  if (route.takes_named_lock) links_.mark_irreplaceable(route.shards.front());
  // These do not report the value that they make, so an earlier one must not pass for it.
  const bool silent = route.counting == Route::Counting::kUnknown &&
                      (query.tree() == nullptr || !query.tree()->returning.empty());
  if (silent) link.execute("SET last_insert_id = 0");
  const std::string changed = route.splices.empty() ? "" : with_splices(query, route.splices);
  const std::string& sql = changed.empty() ? query.sql() : changed;
  uint64_t returned = 0;
  try {
    if (prepared == nullptr) {
      link.send_request(Command::kQuery, sql);
    } else {
      const uint32_t statement = links_.statement(route.shards.front(), prepared->id, sql);
      link.send_request(Command::kExecute, prepared->parameters.build_execute_body(statement));
    }
    returned = reply_.relay_rows(link);
  } catch (const RetryableError& error) {
    if (!route.writes || transaction_.open()) throw;
    throw RetryableError("{}. Whether the statement took effect is not known", error.what());
  }
  const OkPacket outcome = link.get_last_ok_packet();
  // A shard's fence sees only the writes that find a row.
  if (route.writes && outcome.affected_rows + returned == 0) gate_.confirm(passage);
  if (route.counting == Route::Counting::kYes && outcome.insert_id != 0) {
    facts_.last_insert_id = outcome.insert_id;
  } else if (route.counting == Route::Counting::kUnknown && (outcome.insert_id != 0 || silent)) {
    // The server also reports a value that the client gave, which LAST_INSERT_ID() ignores.
    const uint64_t made = link.execute("SELECT LAST_INSERT_ID() LIMIT 1").get_uint64();
    if (made != 0 && (outcome.insert_id == 0 || made == outcome.insert_id))
      facts_.last_insert_id = made;
  }
  finish(passage, outcome);
}

// The query as several shards get it: without parameters, and blind to rows that are not theirs.
std::optional<Query> Executor::for_several(const Query& query, const Passage& passage,
                                           const PreparedQuery* prepared) {
  std::optional<Query> rewritten;
  const auto splices = without_strays(passage.route, transaction_.strays(*passage.view));
  if (!splices.empty()) rewritten = query.with_text(with_splices(query, splices));
  if (prepared != nullptr && prepared->parameters.size() > 0) {
    rewritten = (rewritten ? *rewritten : query).with_values(prepared->parameters);
  }
  if (rewritten && rewritten->tree() == nullptr)
    throw PreconditionError("{}", rewritten->complaint());
  return rewritten;
}

void Executor::on_several(const Query& query, const Passage& passage,
                          const PreparedQuery* prepared) {
  const std::optional<Query> rewritten = for_several(query, passage, prepared);
  std::optional<Route> replanned;
  if (rewritten) replanned = plan(*rewritten, *passage.view, nullptr);
  if (replanned) replanned->shards = passage.route.shards;
  Written written;
  transaction_.atomically(passage.route, [&] {
    written = write_spread(rewritten ? *rewritten : query, replanned ? *replanned : passage.route,
                           links_, encoding_, reply_);
    gate_.confirm(passage);
  });
  if (transaction_.is_of_one_statement()) gate_.commit();
  if (written.generated != 0) facts_.last_insert_id = written.generated;
  finish(passage, written.outcome);
  last_warnings_ = std::move(written.warnings);
}

void Executor::with_merge(const Query& query, const Passage& passage, const PreparedQuery* prepared,
                          const std::function<void(Merge&)>& action) {
  BackendConnection& link = *passage.links.front();
  std::optional<Query> rewritten = for_several(query, passage, prepared);
  std::vector<Field> fields;
  if (prepared != nullptr && prepared->parameters.size() > 0) fields = prepared->fields;
  auto current = [&]() -> const mysql::Statement& {
    const Query& latest = rewritten ? *rewritten : query;
    if (latest.tree() == nullptr) throw PreconditionError("{}", latest.complaint());
    return *latest.tree();
  };
  if (wants_columns(current().row_source)) {
    rewritten = query.with_text(with_columns(current(), describe(link, current().text)));
  }
  const mysql::Statement& statement = current();
  const Route route = rewritten ? plan(*rewritten, *passage.view, nullptr) : passage.route;
  const Scatter scatter{statement,
                        route,
                        passage.view->get_catalog(),
                        settings_.sql_mode(),
                        settings_.select_limit(),
                        std::move(fields)};
  action(*plan_merge(scatter, link));
}

}  // namespace shunt::router
