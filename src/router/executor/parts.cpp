#include "router/executor/parts.h"

#include <algorithm>

#include "base/strings.h"

namespace shunt::router {
namespace {

// With these a server says that the part is over already.
constexpr std::array<uint16_t, 4> kPartIsGone = {1397, 1402, 1613, 1614};

// If this router freezes or vanishes within a commit, the servers end its sessions. That undoes the
// decider's part, and frees the prepared ones for an XaRecovery.
constexpr std::string_view kStartTimer = "SET @_shunt_idle = @@wait_timeout, wait_timeout = 5";
constexpr std::string_view kStopTimer = "SET wait_timeout = @_shunt_idle";

RetryableError outcome_unknown(const Error& error) {
  return RetryableError("{}. Whether the transaction has committed is not known", error.what());
}

}  // namespace

std::vector<sharding::ShardId> Parts::writers() const {
  std::vector<sharding::ShardId> shards;
  for (const auto& [shard, part] : parts_) {
    if (part.wrote) shards.push_back(shard);
  }
  return shards;
}

std::vector<sharding::ShardId> Parts::committers() const {
  std::vector<sharding::ShardId> shards = writers();
  if (shards.size() > 1 && !parts_.at(first_).wrote) shards.push_back(first_);
  return shards;
}

BackendConnection& Parts::link(sharding::ShardId shard) {
  if (BackendConnection* found = links_.find(shard)) return *found;
  throw RetryableError("the session on shard {} is lost", shard);
}

void Parts::begin(sharding::ShardId shard, BackendConnection& link, const std::string& opening,
                  bool preparable, const std::string& cluster) {
  const bool xa = preparable && !parts_.empty();
  if (parts_.empty()) first_ = shard;
  if (xa && !xid_) xid_ = sharding::Xid::generate(cluster, first_);
  // With autocommit off, even a SHOW may have begun a transaction.
  if (xa && (link.get_last_ok_packet().status_flags & kInTransaction) != 0) link.execute("COMMIT");
  link.execute(xa ? "XA START " + xid_->to_sql(shard) : opening);
  parts_[shard] = {.xa = xa};
}

void Parts::commit() {
  std::vector<sharding::ShardId> others = writers();
  if (others.empty()) return;
  if (others.size() == 1) return commit_alone(others.front());
  std::erase(others, first_);
  prepare(others);
  decide(others);
  finish(others);
}

void Parts::await(sharding::ShardId shard, int replies) {
  for (; replies > 0; --replies) link(shard).read_result();
}

void Parts::commit_alone(sharding::ShardId shard) try {
  if (parts_.at(shard).xa) {
    link(shard).send_request(
        {"XA END " + xid_->to_sql(shard), "XA COMMIT " + xid_->to_sql(shard) + " ONE PHASE"});
    await(shard, 2);
  } else {
    link(shard).execute("COMMIT");
  }
  parts_.erase(shard);
} catch (const RetryableError& error) {
  throw outcome_unknown(error);
}

void Parts::prepare(const std::vector<sharding::ShardId>& others) try {
  parts_.at(first_).on_a_timer = true;
  link(first_).send_request({kStartTimer, xid_->build_commit_record_sql()});
  await(first_, 2);
  for (sharding::ShardId shard : others) {
    parts_.at(shard).on_a_timer = true;
    link(shard).send_request(
        {kStartTimer, "XA END " + xid_->to_sql(shard), "XA PREPARE " + xid_->to_sql(shard)});
  }
  for (sharding::ShardId shard : others) await(shard, 3);
} catch (const RetryableError& error) {
  throw RetryableError("{}. The transaction is rolled back", error.what());
}

// Whatever the error, only the decider knows the outcome. Without their sessions, the parts are
// free for an XaRecovery to end.
void Parts::decide(const std::vector<sharding::ShardId>& others) try {
  link(first_).send_request({"COMMIT", kStopTimer});
  await(first_, 1);
  parts_.erase(first_);
} catch (const Error& error) {
  for (sharding::ShardId shard : others) links_.drop(shard);
  links_.drop(first_);
  throw RetryableError("{}; it is on all shards or on none", outcome_unknown(error).what());
}

// A part that does not end here is left to an XaRecovery, by closing its session.
void Parts::end(sharding::ShardId shard, const std::function<void()>& step) {
  try {
    step();
  } catch (const SqlError& error) {
    if (!std::ranges::contains(kPartIsGone, error.get_code())) links_.drop(shard);
  } catch (const Error&) {
    links_.drop(shard);
  }
}

void Parts::finish(const std::vector<sharding::ShardId>& others) {
  for (sharding::ShardId shard : others) {
    parts_.erase(shard);
    end(shard, [&] { link(shard).send_request({"XA COMMIT " + xid_->to_sql(shard), kStopTimer}); });
  }
  for (sharding::ShardId shard : others) end(shard, [&] { await(shard, 1); });
}

void Parts::roll_back() {
  links_.drain();
  // An XA END fails if the part has been ended or undone already.
  for (const auto& each : parts_) {
    if (each.second.xa)
      end(each.first,
          [&] { link(each.first).send_request({"XA END " + xid_->to_sql(each.first)}); });
  }
  links_.drain();
  for (const auto& [shard, part] : parts_) {
    const std::string sql = part.xa ? "XA ROLLBACK " + xid_->to_sql(shard) : "ROLLBACK";
    end(shard, [&, to = shard, timed = part.on_a_timer] {
      timed ? link(to).send_request({sql, kStopTimer}) : link(to).send_request({sql});
    });
  }
  for (const auto& each : parts_) end(each.first, [&] { await(each.first, 1); });
  links_.drain();
  parts_.clear();
  xid_.reset();
}

}  // namespace shunt::router
