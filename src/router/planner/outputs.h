#pragma once

#include "router/planner/merge.h"

namespace shunt::router {

// What the names and positions in a query's GROUP BY, HAVING and ORDER BY stand for.
class Outputs {
 public:
  // Where a name is read decides whether a table's column or an item's alias wins.
  enum class Place { kItem, kExpression, kHaving };
  struct Term {
    const mysql::Expr* expr = nullptr;
    Place place = Place::kItem;
    bool descending = false;
  };

  explicit Outputs(const Scatter& scatter) : scatter_(scatter) {}

  const Scatter& scatter() const { return scatter_; }
  const mysql::Select& query() const { return scatter_.statement.row_source; }
  std::string text(mysql::Span span) const {
    return std::string(span.get_text(scatter_.statement.text));
  }

  // These throw PreconditionError where they cannot tell.
  std::vector<const mysql::Expr*> groups() const;
  // With MariaDB's order of groups, and without constants.
  std::vector<Term> order() const;
  // The item that a name in an expression means, or null.
  const mysql::Expr* aliased(const mysql::Expr& name, Place place) const;
  // The expression with items in place of their aliases.
  std::string sql(const mysql::Expr& expr, Place place) const;

  bool is_key(const mysql::Expr& expr) const;
  // The column of the query's only table that this is, or null.
  const mysql::Column* column(const mysql::Expr& expr) const;
  // "FROM ...", with the query's condition or with one that no row meets.
  std::string source(bool with_rows) const;
  uint64_t offset() const;
  uint64_t limit() const;
  // A LIMIT clause that leaves a shard all rows that may be needed.
  std::string shard_limit() const;

 private:
  const mysql::Expr* item_named(const mysql::Expr& name) const;
  const mysql::Expr* item_at(const mysql::Expr& position) const;
  bool is_table_column(const std::string& name) const;
  uint64_t count(const mysql::Expr& number) const;

  const Scatter& scatter_;
};

// It reads no row.
bool is_constant(const mysql::Expr& expr);

}  // namespace shunt::router
