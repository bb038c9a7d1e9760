#pragma once

#include <string>

#include "dml/statement_info.h"
#include "mysql/sql/parser.h"

namespace shunt::dml {

// Returns a StatementInfo for `sql` without querying a server. Its chunked and target tables have
// the primary key `id`, the columns `code`, `n` and `m`, and the generated column `twice`. `code`
// has a unique index if `has_unique_code` is set.
inline StatementInfo make_statement_info(const std::string& sql, bool has_unique_code = false) {
  mysql::Table table{.name = {"db", "t"},
                     .engine = "InnoDB",
                     .columns = {{"id", "int"},
                                 {"code", "int"},
                                 {"n", "int"},
                                 {"m", "int"},
                                 {.name = "twice", .type = "int", .is_generated = true}},
                     .indexes = {{"PRIMARY", true, {"id"}, 1}}};
  if (has_unique_code) table.indexes.push_back({"code", true, {"code"}, 1});
  return {
      .statement = mysql::parse_bulk_statement(sql), .chunked_table = table, .target_table = table};
}

}  // namespace shunt::dml
