#include "sharding/metadata/xa_log.h"

#include <format>

#include "base/strings.h"

namespace shunt::sharding {
namespace {

bool consists_of(std::string_view text, std::string_view allowed_characters) {
  return !text.empty() && text.find_first_not_of(allowed_characters) == std::string_view::npos;
}

}  // namespace

std::string get_commit_id_cutoff(milliseconds age) {
  const auto cutoff_time = std::chrono::system_clock::now().time_since_epoch() - age;
  return std::format("{:012x}", std::chrono::duration_cast<milliseconds>(cutoff_time).count());
}

Xid Xid::generate(const std::string& cluster_id, ShardId coordinator) {
  return {cluster_id, coordinator, get_commit_id_cutoff({}) + generate_random_token()};
}

std::string Xid::to_sql(ShardId shard) const {
  return std::format("'shunt-{}-{}-{}-', '{}'", cluster_id, coordinator, id, shard);
}

std::string Xid::build_commit_record_sql() const {
  return std::format("INSERT INTO {} (id) VALUES ('{}')", kCommitsTable, id);
}

std::string build_shared_write_lock_sql() {
  return std::format("UPDATE {} SET turns = turns + 1 WHERE id = 'turn'", kCommitsTable);
}

void create_commits_table(mysql::Connection& connection) {
  connection.execute(
      std::format("CREATE TABLE IF NOT EXISTS {} (id VARBINARY(24) PRIMARY KEY, turns BIGINT NOT"
                  " NULL DEFAULT 0) ENGINE = InnoDB",
                  kCommitsTable));
  connection.execute(std::format("INSERT IGNORE {} (id) VALUES ('turn')", kCommitsTable));
}

std::vector<Xid> list_prepared_xids(mysql::Connection& connection, const std::string& cluster_id,
                                    ShardId shard) {
  std::vector<Xid> xids;
  for (const mysql::Row& row : connection.execute("XA RECOVER", {std::chrono::seconds(2)}).rows) {
    const std::string xid_text = row.back().value_or("");
    const auto xid_components = split_string(xid_text, '-');
    if (xid_components.size() != 5 || xid_components[0] != "shunt" ||
        xid_components[1] != cluster_id || xid_components[4] != std::format("{}", shard) ||
        xid_components[2].size() > 3 || !consists_of(xid_components[2], "0123456789") ||
        !consists_of(xid_components[3], "0123456789abcdef")) {
      continue;
    }
    xids.push_back({cluster_id, ShardId{std::stoi(std::string(xid_components[2]))},
                    std::string(xid_components[3])});
  }
  return xids;
}

}  // namespace shunt::sharding
