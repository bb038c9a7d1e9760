#include <format>

#include "base/strings.h"
#include "router/executor/executor.h"

namespace shunt::router {
namespace {

// The rows of `sql` from each shard, after columns that say which it is and how it is used.
OkPacket rows_of_each(const Passage& passage, const std::string& sql, const std::string& route,
                      ResponseWriter& reply) {
  for (BackendConnection* link : passage.links) link->send_request(Command::kQuery, sql);
  for (size_t i = 0; i < passage.links.size(); ++i) {
    std::vector<Field> fields = passage.links[i]->read_header();
    std::vector<std::string> front{std::format("{}", passage.route.shards[i])};
    if (!route.empty()) {
      front.push_back(route);
      fields.insert(fields.begin(), {.name = "route"});
    }
    fields.insert(fields.begin(),
                  {.name = "shard", .charset = 63, .length = 3, .type = FieldType::kLong});
    if (i == 0) reply.write_header(fields);
    while (const auto row = passage.links[i]->read_row())
      reply.write_row(encode_text_row(front).append(*row));
  }
  return {};
}

}  // namespace

void Executor::explain(const Query& query) {
  mysql::TokenStream words = query.words();
  words.consume_token();
  if (words.matches_token("analyze"))
    throw PreconditionError("EXPLAIN ANALYZE runs the statement; use it on a shard");
  words.accept_token("extended partitions");
  if (words.accept_phrase("format =")) words.consume_token();
  const Query inner = query.with_text(std::string(words.get_remaining_sql()));
  if (!inner.handles_rows()) return relay(query, gate_.to(Route::Kind::kHome));
  if (encoding_ != RowEncoding::kText)
    throw PreconditionError("EXPLAIN cannot be prepared; send it as text");

  const std::string prefix = query.sql().substr(0, words.peek_token().span.begin);
  Route::Kind kind{};
  const Passage passage = gate_.pass(
      [&](const sharding::TopologySnapshot& view) {
        Route route = plan(inner, view, nullptr);
        kind = std::exchange(route.kind, route.is_spread() ? Route::Kind::kOne : route.kind);
        route.writes = false;
        return route;
      },
      Gate::Purpose::kStatement);
  const std::string shards = sharding::format_shard_list(passage.route.shards);
  if (passage.route.kind == Route::Kind::kMany) {
    return with_merge(inner, passage, nullptr, [&](Merge& merge) {
      finish(passage, rows_of_each(passage, prefix + merge.shard_sql(),
                                   shards + ": " + merge.description(), reply_));
    });
  }
  const std::map<Route::Kind, std::string> reasons = {
      {Route::Kind::kAnywhere, "any shard would do"},
      {Route::Kind::kHome, "this router's own"},
      {Route::Kind::kOne, "by the key"},
      {Route::Kind::kSplit, "each its share, all or none"},
      {Route::Kind::kShared, "all or none"}};
  finish(passage,
         rows_of_each(passage, prefix + inner.sql(), shards + ": " + reasons.at(kind), reply_));
}

void Executor::maintain(const Query& query) {
  mysql::TokenStream words = query.words();
  words.consume_token();
  words.accept_token("local no_write_to_binlog");
  words.expect_token("table tables");
  if (encoding_ != RowEncoding::kText) throw PreconditionError("send this statement as text");
  gate_.commit();
  const Passage passage = gate_.to_all({""}, true, Gate::Purpose::kChange);
  finish(passage, rows_of_each(passage, query.sql(), "", reply_));
}

void Executor::show(const Query& query) {
  mysql::TokenStream words = query.words();
  words.consume_token();
  const bool as_text = encoding_ == RowEncoding::kText;
  if (as_text && words.matches_token("shards")) return show_shards();
  if (as_text && words.matches_token("warnings errors")) return show_warnings(query);
  if (words.matches_token("processlist") || words.matches_token("processlist", 1)) {
    throw PreconditionError(
        "a shard's process list has other numbers than this router's KILL takes; read it on the "
        "shard");
  }
  const Passage passage =
      gate_.to(words.matches_token("variables") ? Route::Kind::kAnywhere : Route::Kind::kHome);
  words.accept_token("full");
  if (!as_text || !words.matches_token("tables table triggers")) return relay(query, passage);
  // A dump of all that is listed must not take shunt's own.
  BackendConnection& link = *passage.links.front();
  link.send_request(Command::kQuery, query.sql());
  reply_.write_header(link.read_header());
  while (const auto row = link.read_row()) {
    if (!row->substr(1).starts_with(sharding::kInternalPrefix)) reply_.write_row(*row);
  }
  finish(passage, link.get_last_ok_packet());
}

void Executor::show_warnings(const Query& query) {
  reply_.write_header(
      std::vector<Field>{{.name = "Level"},
                         {.name = "Code", .charset = 63, .length = 4, .type = FieldType::kLong},
                         {.name = "Message"}});
  if (last_warnings_) {
    for (const auto& [level, code, message] : *last_warnings_) {
      if (level == "Error" || query.words().matches_token("warnings", 1))
        reply_.write_row(encode_text_row({level, code, message}));
    }
    return reply_.write_ok();
  }
  for (sharding::ShardId shard : last_shards_) {
    BackendConnection* link = links_.find(shard);
    if (link == nullptr) continue;
    link->send_request(Command::kQuery, query.sql());
    link->read_header();
    while (const auto row = link->read_row()) reply_.write_row(*row);
  }
  reply_.write_ok();
}

void Executor::show_shards() {
  const auto view = site_.watch.get_snapshot();
  std::vector<std::vector<std::string>> rows;
  for (sharding::ShardId shard : view->get_map().get_shard_ids()) {
    const sharding::ShardStatus& standing = view->shards.at(shard);
    const char* state = !standing.is_serving(Clock::now()) ? "unavailable"
                        : standing.is_writable             ? "writable"
                                                           : "read-only";
    rows.push_back({std::format("{}", shard), standing.node ? standing.node->get_address() : "",
                    state, std::to_string(view->routing_schema->metadata.version), standing.error});
  }
  reply_.write_table({"shard", "node", "state", "map_version", "problem"}, rows);
  reply_.write_ok();
}

}  // namespace shunt::router
