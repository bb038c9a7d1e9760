#pragma once

#include "dml/statement_info.h"

namespace shunt::dml {

// The table that receives the rows of a DELETE, in the same transaction that deletes them.
class ArchiveTable {
 public:
  // Throws PreconditionError unless the table `name` can store every deleted value unchanged.
  ArchiveTable(mysql::ConnectionPool& pool, const mysql::ServerInfo& server_info,
               const StatementInfo& statement_info, mysql::TableName name);

  const mysql::TableName& get_name() const { return name_; }

  // Returns an INSERT ... SELECT that copies and locks the rows selected by `from_where_sql`, a
  // "FROM ... WHERE ..." clause.
  std::string build_insert_sql(const std::string& from_where_sql) const {
    return insert_prefix_ + from_where_sql + " FOR UPDATE";
  }

 private:
  mysql::TableName name_;
  std::string insert_prefix_;
};

}  // namespace shunt::dml
