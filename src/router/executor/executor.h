#pragma once

#include "router/executor/gate.h"
#include "router/executor/spread_write.h"
#include "router/planner/merge.h"

namespace shunt::router {

// Runs one client's statements, and holds all that they leave behind for the next.
class Executor {
 public:
  Executor(const Site& site, const Client& client, ResponseWriter& reply);

  // Each writes its reply, or throws an Error for the client. recover() must follow that.
  void run(const Query& query, PreparedQuery* prepared = nullptr);
  PreparedStatementInfo prepare(uint32_t id, const Query& query);
  void use(const std::string& database);
  std::vector<std::string> list_fields(std::string_view body);
  SqlError recover(const SqlError& error);  // Returns what to tell the client.

  void close_statement(uint32_t id) { links_.close_statement(id); }
  // The text with its /*! comments opened or blanked.
  std::string plain(std::string_view sql) const;
  mysql::SqlMode quoting() const { return settings_.quoting(); }
  uint16_t status() const;
  // The client must not go on as if its session were whole.
  bool must_end() const { return released_ || links_.lost_irreplaceable(); }

 private:
  void finish(const Passage& passage, const OkPacket& outcome);
  mysql::QueryResult ask_any(const std::string& sql);

  // rows.cpp: statements about rows.
  Route plan(const Query& query, const sharding::TopologySnapshot& view,
             const StatementParameters* parameters);
  void rows(const Query& query, PreparedQuery* prepared);
  void attempt(const Query& query, const Passage& passage, PreparedQuery* prepared);
  void on_one(const Query& query, const Passage& passage, PreparedQuery* prepared);
  std::optional<Query> for_several(const Query& query, const Passage& passage,
                                   const PreparedQuery* prepared);
  void on_several(const Query& query, const Passage& passage, const PreparedQuery* prepared);
  void with_merge(const Query& query, const Passage& passage, const PreparedQuery* prepared,
                  const std::function<void(Merge&)>& action);

  // commands.cpp: all other statements.
  void command(const Query& query);
  void relay(const Query& query, const Passage& passage);
  void begin(const Query& query);
  void end_transaction(const Query& query);
  void savepoint(const Query& query);
  void set(const Query& query);
  void change_tables(const Query& query);
  void lock_tables(const Query& query);
  void kill(const Query& query);

  // reports.cpp
  void explain(const Query& query);
  void show(const Query& query);
  void show_warnings(const Query& query);
  void show_shards();
  void maintain(const Query& query);

  const Site& site_;
  const Client& client_;
  ResponseWriter& reply_;
  const mysql::ServerVersion release_;
  Settings settings_;
  Links links_;
  Transaction transaction_;
  Gate gate_;
  TextKeys text_keys_;
  std::shared_ptr<const sharding::RoutingSchema> keyed_layout_;  // For which those hold.

  RowEncoding encoding_ = RowEncoding::kText;
  Query::Facts facts_;
  std::vector<sharding::ShardId> last_shards_;  // They have the last statement's warnings.
  std::vector<sharding::ShardId> last_selected_;
  std::optional<std::vector<Warning>> last_warnings_;  // Unless they are here.
  std::set<std::string> temporary_tables_;
  bool released_ = false;
};

}  // namespace shunt::router
