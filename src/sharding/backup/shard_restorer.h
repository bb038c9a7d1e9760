#pragma once

#include "mysql/client/connection_pool.h"
#include "mysql/schema/table_ddl.h"
#include "sharding/backup/restore_plan.h"

namespace shunt::sharding::backup {

// Executes the DDL of a restore on one shard. The steps are declared in execution order. Each is
// idempotent, and does nothing on a shard without a stored plan. Not thread-safe.
class ShardRestorer {
 public:
  // Acquires the shard's restore lock, which waits until no statement of an earlier ShardRestorer
  // can still take effect.
  explicit ShardRestorer(mysql::ConnectionPool& pool);

  mysql::Connection& get_connection() { return connection_; }
  bool has_plan() const { return has_plan_; }
  const ShardRestorePlan& get_plan() const { return shard_plan_; }
  // On the metadata shard, returns true once the decision to replace the old tables is committed.
  bool is_committed() const { return is_committed_; }

  void store_plan(ShardRestorePlan shard_plan);
  // Creates the empty staging tables, and tests that the account can create the schema objects and
  // guard triggers.
  void create_staging_tables();
  // Returns true if an existing table has a different definition than its replacement.
  bool changes_table_definitions();
  // Returns true if routers must reload their catalog: a table definition is new or changed, or the
  // plan has a view or function, which may read a table.
  bool changes_router_catalog();
  // Renames the old tables to their `_shunt_replaced_` names. Throws NonRetryableError if one has
  // rows and `allows_replace` is false.
  void rename_old_tables(bool allows_replace);
  void restore_old_tables();
  void mark_committed();
  // Adds the constraints and triggers to the staging tables, and renames them to their final names.
  void activate_staging_tables();
  // Drops the old tables, and creates the views and events.
  void finish_restore();
  // Returns an error message for each object or constraint that the server rejected after the
  // commit.
  const std::set<std::string>& get_creation_errors() const { return creation_errors_; }
  // Drops the stored plan and the staging tables.
  void drop_restore_state();

 private:
  std::vector<mysql::Constraint> get_renamed_constraints(const StagedTable& table,
                                                         const std::string& table_name) const;
  void test_object_creation(const SchemaObject& object);
  void add_constraints(const StagedTable& table, bool is_staged);
  void rename_tables(const std::vector<std::pair<std::string, std::string>>& name_pairs);
  void drop_replaced_tables();
  void run_and_record_error(const std::string& description, const std::function<void()>& action);

  mysql::Connection connection_;
  bool is_mariadb_ = false;
  bool has_plan_ = false;
  bool is_committed_ = false;
  ShardRestorePlan shard_plan_;
  std::set<std::string> creation_errors_;
};

}  // namespace shunt::sharding::backup
