#include "router/executor/spread_write.h"

#include <format>

#include "base/strings.h"
#include "router/executor/tally.h"
#include "sharding/metadata/xa_log.h"

namespace shunt::router {
namespace {

class SpreadWrite {
 public:
  SpreadWrite(const Query& query, const Route& route, Links& links, RowEncoding encoding,
              ResponseWriter& reply)
      : sql_(query.sql()),
        statement_(*query.tree()),
        route_(route),
        links_(links),
        encoding_(statement_.returning.empty() ? RowEncoding::kText : encoding),
        reply_(reply) {
    for (sharding::ShardId shard : route.shards) shares_[shard];
    for (size_t row = 0; row < route.places.size(); ++row) {
      shares_.at(route.places[row].shard).rows.push_back(row);
    }
  }

  Written run() {
    links_.lockstep(route_.shards, route_.kind == Route::Kind::kShared);
    if (route_.kind == Route::Kind::kShared) return alike_on_each();
    route_.at_once ? all_at_once() : one_after_another();
    for (const auto& [row, payload] : returned_) reply_.write_row(payload);
    return tally(statement_, route_, shares_);
  }

 private:
  BackendConnection& link(sharding::ShardId shard) { return *links_.find(shard); }

  // The text with only that shard's rows, or with what is left of its LIMIT.
  std::string text_for(const Share& share, std::optional<uint64_t> limit) const {
    std::vector<mysql::TextEdit> splices = route_.splices;
    if (limit)
      splices.push_back({statement_.row_source.limit_span, std::format(" LIMIT {}", *limit)});
    if (!share.rows.empty()) {
      const auto& spans = statement_.value_spans;
      splices.push_back(
          {{spans.front().begin, spans.back().end},
           join_strings(share.rows, ",", [&](size_t row) { return spans[row].get_text(sql_); })});
    }
    return apply_edits(sql_, {0, sql_.size()}, splices);
  }

  void all_at_once() {
    for (auto& [shard, share] : shares_) link(shard).send_request(text_for(share, {}), encoding_);
    for (auto& [shard, share] : shares_) receive(shard, share);
  }

  // In the order of the shards, so that two such statements cannot deadlock across them.
  void one_after_another() {
    std::optional<uint64_t> left;
    if (const auto& limit = statement_.row_source.limit)
      left = row_count(limit->span.get_text(sql_));
    for (auto& [shard, share] : shares_) {
      link(shard).send_request(text_for(share, left), encoding_);
      receive(shard, share);
      if (left) *left -= std::min(*left, share.matched());
      if (left == 0) break;
    }
  }

  void receive(sharding::ShardId shard, Share& share) {
    BackendConnection& from = link(shard);
    try {
      const std::vector<Field> fields = from.read_header();
      if (!reply_.has_rows()) reply_.write_header(fields);
      for (; const auto row = from.read_row(); ++share.returned) {
        if (share.returned < share.rows.size()) {
          returned_.emplace(share.rows[share.returned], *row);
        } else {
          reply_.write_row(*row);
        }
      }
    } catch (const SqlError& error) {
      throw SqlError(error.get_code(), error.get_sql_state(), share.renumbered(error.what()));
    }
    share.outcome = from.get_last_ok_packet();
    if (share.outcome.warning_count > 0) {
      const mysql::QueryResult found = from.execute("SHOW WARNINGS");
      for (size_t i = 0; i < found.rows.size(); ++i) {
        share.warnings.push_back(
            {found.get_string(i, 0), found.get_string(i, 1), found.get_string(i, 2)});
      }
    }
    if (route_.counting == Route::Counting::kYes) share.generated = share.outcome.insert_id;
    if (route_.counting != Route::Counting::kUnknown) return;
    share.generated = from.execute("SELECT LAST_INSERT_ID() LIMIT 1").get_uint64();
  }

  // The first shard's AUTO_INCREMENT value is given to the rest.
  Written alike_on_each() {
    const std::string text = text_for({}, {});
    const auto& [leader, first] = *shares_.begin();
    for (auto& [shard, share] : shares_) {
      link(shard).execute(sharding::build_shared_write_lock_sql());
      if (first.generated != 0)
        link(shard).execute(std::format("SET insert_id = {}", first.generated));
      try {
        link(shard).send_request(Command::kQuery, text);
        receive(shard, share);
        if (share.outcome.affected_rows == first.outcome.affected_rows) continue;
        throw PreconditionError(
            "the shared table differs between shards {} and {}, so nothing was written; "
            "`shunt shards check` compares them",
            leader, shard);
      } catch (const Error&) {
        if (first.generated != 0) links_.drop(shard);  // An insert_id that was not used lingers.
        throw;
      }
    }
    return {first.outcome, first.generated, first.warnings};
  }

  const std::string& sql_;
  const mysql::Statement& statement_;
  const Route& route_;
  Links& links_;
  const RowEncoding encoding_;
  ResponseWriter& reply_;
  std::map<sharding::ShardId, Share> shares_;
  std::map<size_t, std::string> returned_;  // By the INSERT's row.
};

}  // namespace

Written write_spread(const Query& query, const Route& route, Links& links, RowEncoding encoding,
                     ResponseWriter& reply) {
  return SpreadWrite(query, route, links, encoding, reply).run();
}

}  // namespace shunt::router
