#pragma once

#include "mysql/client/connection.h"
#include "sharding/map/shard_map.h"

// Identifiers and commit records of cross-shard transactions. The first shard that a transaction
// uses, its coordinator, runs a local transaction, and the other shards run XA branches. Before any
// branch is prepared, the coordinator's transaction inserts a commit record into kCommitsTable. So
// the whole transaction has committed if and only if that row has, and a locking read of the row
// blocks while the outcome is undecided.
namespace shunt::sharding {

constexpr std::string_view kCommitsTable = "_shunt_commits";

struct Xid {
  std::string cluster_id;
  ShardId coordinator{};
  std::string id;  // It begins with a timestamp, so IDs sort by creation time.

  static Xid generate(const std::string& cluster_id, ShardId coordinator);
  // Returns the XID of the branch on `shard`, in the syntax of XA statements.
  std::string to_sql(ShardId shard) const;
  std::string build_commit_record_sql() const;
};

// Returns a string that sorts after every Xid::id generated more than `age` ago.
std::string get_commit_id_cutoff(milliseconds age);
// Returns the statement that serializes writers of shared tables. Each writer runs it first on
// every shard.
std::string build_shared_write_lock_sql();

void create_commits_table(mysql::Connection& connection);
// Returns the transactions of `cluster_id` that have a prepared branch on `shard`.
std::vector<Xid> list_prepared_xids(mysql::Connection& connection, const std::string& cluster_id,
                                    ShardId shard);

}  // namespace shunt::sharding
