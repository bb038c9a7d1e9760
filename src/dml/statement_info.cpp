#include "dml/statement_info.h"

#include <map>
#include <set>

#include "base/strings.h"

namespace shunt::dml {
namespace {

using namespace mysql;
using Verb = Statement::Verb;

class StatementInspector {
 public:
  StatementInspector(ConnectionPool& pool, const ServerInfo& server_info, Statement statement)
      : pool_(pool), server_info_(server_info), statement_info_{std::move(statement)} {}

  StatementInfo inspect_tables(const DmlOptions& options) {
    for (TableRef& table_ref : statement_info_.statement.row_source.tables)
      table_ref.name = qualify_table_name(table_ref.name);
    statement_info_.chunked_table_index =
        statement_info_.is_insert() ? find_source_table_index(options) : find_target_table_index();
    if (statement_info_.get_chunked_table_ref().derived_table)
      throw PreconditionError(
          "only a table can be split into chunks, not a subquery; store the subquery result in a "
          "table first");
    statement_info_.chunked_table = load_table(statement_info_.get_chunked_table_ref().name);
    if (options.chunked_table && !qualify_table_name(*options.chunked_table)
                                      .equals_ignoring_case(statement_info_.chunked_table.name)) {
      throw PreconditionError(
          "the statement operates on table {}, but --table or basic.table specifies {}",
          statement_info_.chunked_table.name.to_string(), options.chunked_table->to_string());
    }
    statement_info_.target_table = statement_info_.is_insert()
                                       ? load_table(statement_info_.statement.targets.front())
                                       : statement_info_.chunked_table;
    collect_reads();
    collect_side_effects();
    return std::move(statement_info_);
  }

 private:
  TableName qualify_table_name(TableName name) const {
    if (name.database.empty()) name.database = server_info_.endpoint.database;
    return name;
  }

  const Table& load_table(const TableName& table_name) {
    const TableName qualified_name = qualify_table_name(table_name);
    auto it = table_cache_.find(qualified_name.to_sql());
    if (it != table_cache_.end()) return it->second;
    Table table = read_table(pool_, server_info_.flavor, qualified_name);
    if (table.is_view) {
      throw PreconditionError(
          "{} is a view, whose underlying tables shunt cannot analyze; reference those tables "
          "directly",
          qualified_name.to_string());
    }
    return table_cache_[qualified_name.to_sql()] = std::move(table);
  }

  size_t find_source_table_index(const DmlOptions& options) {
    const auto& table_refs = statement_info_.statement.row_source.tables;
    if (table_refs.empty())
      throw PreconditionError(
          "the SELECT has no source table to split into chunks; run the statement directly");
    for (size_t i = 0; i < table_refs.size(); ++i) {
      if (options.chunked_table
              ? table_refs[i].name.equals_ignoring_case(qualify_table_name(*options.chunked_table))
              : !table_refs[i].derived_table && !table_refs[i].is_nullable) {
        return i;
      }
    }
    return 0;
  }

  size_t find_target_table_index() {
    const auto& table_refs = statement_info_.statement.row_source.tables;
    std::set<size_t> target_indices;
    for (size_t i = 0; i < table_refs.size(); ++i) {
      for (const TableName& name : statement_info_.statement.targets) {
        if (table_refs[i].matches_qualifier(name)) target_indices.insert(i);
      }
      for (const auto& [column, value] : statement_info_.statement.assignments) {
        if (column.qualifier.table.empty()
                ? !table_refs[i].derived_table &&
                      load_table(table_refs[i].name).find_column(column.name)
                : table_refs[i].matches_qualifier(column.qualifier)) {
          target_indices.insert(i);
        }
      }
    }
    if (table_refs.size() == 1) return 0;
    if (target_indices.size() == 1) return *target_indices.begin();
    throw PreconditionError(
        "the statement must write exactly one of its tables, but writes {}; run one job per table",
        target_indices.size());
  }

  void collect_reads() {
    std::set<std::pair<std::string, std::string>> function_calls;
    Visitor{.on_expr =
                [&](const Expr& expression, int) {
                  if (expression.kind != Expr::Kind::kCall) return;
                  function_calls.emplace(qualify_table_name(expression.qualifier).database,
                                         expression.name);
                },
            .on_select =
                [&](const Select& select, int) {
                  for (const TableRef& table_ref : select.tables) {
                    if (!table_ref.derived_table &&
                        &table_ref != &statement_info_.get_chunked_table_ref())
                      statement_info_.other_read_tables.push_back(load_table(table_ref.name).name);
                  }
                }}
        .visit_tree(statement_info_.statement);
    for (const auto& [database, name] : function_calls) {
      const QueryResult impure_routines = pool_.execute(
          "SELECT 1 FROM information_schema.ROUTINES WHERE ROUTINE_TYPE = 'FUNCTION' AND"
          " (IS_DETERMINISTIC <> 'YES' OR SQL_DATA_ACCESS <> 'NO SQL') AND " +
          build_table_filter({database, name}, "ROUTINE_SCHEMA", "ROUTINE_NAME"));
      if (!impure_routines.rows.empty()) statement_info_.impure_functions.push_back(name);
    }
  }

  void collect_side_effects() {
    const bool deletes_rows =
        statement_info_.has_verb(Verb::kDelete) || statement_info_.has_verb(Verb::kReplace);
    std::vector<std::string> assigned_columns;
    for (const Assignment& assignment : statement_info_.statement.assignments)
      assigned_columns.push_back(assignment.column.name);
    for (Trigger& trigger : read_triggers(pool_, statement_info_.target_table.name)) {
      const bool is_fired = trigger.event == "DELETE"   ? deletes_rows
                            : trigger.event == "UPDATE" ? !assigned_columns.empty()
                                                        : statement_info_.is_insert();
      if (is_fired) statement_info_.triggers.push_back(std::move(trigger));
    }
    collect_cascades(statement_info_.target_table.name, deletes_rows, assigned_columns);
    if (statement_info_.triggers.empty()) return;
    const QueryResult result = pool_.execute(
        "SELECT TABLE_NAME FROM information_schema.TABLES WHERE ENGINE <> 'InnoDB' AND "
        "TABLE_SCHEMA = " +
        quote_literal(statement_info_.target_table.name.database));
    for (size_t i = 0; i < result.rows.size(); ++i)
      statement_info_.non_transactional_tables.push_back(result.get_string(i));
  }

  void collect_cascades(const TableName& parent_table, bool deletes_rows,
                        const std::vector<std::string>& updated_columns) {
    auto modifies_child_rows = [](const std::string& referential_action) {
      return referential_action == "CASCADE" || referential_action.starts_with("SET");
    };
    for (const ForeignKey& foreign_key : read_referencing_foreign_keys(pool_, parent_table)) {
      statement_info_.has_self_reference |=
          foreign_key.child_table.equals_ignoring_case(parent_table) &&
          parent_table.equals_ignoring_case(statement_info_.target_table.name);
      const bool cascades_on_delete = deletes_rows && modifies_child_rows(foreign_key.on_delete);
      const bool cascades_on_update =
          modifies_child_rows(foreign_key.on_update) &&
          std::ranges::find_first_of(updated_columns, foreign_key.parent_columns,
                                     is_same_identifier) != updated_columns.end();
      const Cascade cascade{foreign_key, cascades_on_delete && foreign_key.on_delete == "CASCADE"};
      const bool is_already_collected =
          std::ranges::any_of(statement_info_.cascades, [&](const Cascade& other_cascade) {
            return other_cascade.foreign_key.name == foreign_key.name &&
                   other_cascade.foreign_key.child_table.equals_ignoring_case(
                       foreign_key.child_table) &&
                   other_cascade.deletes_rows == cascade.deletes_rows;
          });
      if (is_already_collected || (!cascades_on_delete && !cascades_on_update)) continue;
      statement_info_.cascades.push_back(cascade);
      collect_cascades(
          foreign_key.child_table, cascade.deletes_rows,
          cascade.deletes_rows ? std::vector<std::string>() : foreign_key.child_columns);
    }
  }

  ConnectionPool& pool_;
  const ServerInfo& server_info_;
  StatementInfo statement_info_;
  std::map<std::string, Table> table_cache_;
};

}  // namespace

StatementInfo inspect_statement(ConnectionPool& pool, const ServerInfo& server_info,
                                Statement statement, const DmlOptions& options) {
  return StatementInspector(pool, server_info, std::move(statement)).inspect_tables(options);
}

}  // namespace shunt::dml
