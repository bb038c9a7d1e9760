#pragma once

#include <format>

#include "router/planner/carrier.h"
#include "router/planner/outputs.h"

namespace shunt::router {

// Splits a query with groups into what each shard computes of its own rows, and expressions that
// finish the work over all of those partial rows.
class Partials {
 public:
  // Throws PreconditionError.
  Partials(const Outputs& outputs, BackendConnection& link);

  std::string shard_sql() const { return shard_sql_; }
  const std::vector<Carrier>& carriers() const { return carriers_; }
  // `table` has a column for each carrier, named by probed_name(). `fields` are the query's.
  std::string final_sql(std::string_view table, std::span<const Field> fields,
                        RowEncoding encoding) const {
    return std::format("SELECT {} FROM (SELECT {} FROM {}{}) grouped{}", items(fields, encoding),
                       folds_, table, final_groups_, final_clauses_);
  }

 private:
  using Place = Outputs::Place;
  enum class Role {
    kGroup,     // The query groups by it.
    kArgument,  // Of an aggregate with DISTINCT. The shards group by it too.
    kPlain,     // Any row of a group has it.
    kAggregate,
  };
  struct Part {
    std::string sql;
    Role role = Role::kPlain;
    bool is_column = false;
    std::string function;  // Of an aggregate, with its argument.
    std::string argument;
    bool divides = false;
    std::string exact;  // What the shards compute, once the type is known.
  };

  void carry(Part& each, const Sample& sample);
  size_t part(Part wanted);
  size_t part(const mysql::Expr& expr, Place place, Role role);
  // Each gives SQL for the final step. They run twice: to find the parts, and with their types.
  void compose();
  std::string value(const mysql::Expr& expr, Place place, bool nested);
  std::string rank(const Outputs::Term& term);
  std::string aggregate(const mysql::Expr& call, bool ranked);
  std::string distinct_aggregate(const mysql::Expr& call);
  std::string picked(size_t index);
  std::string folded(const std::string& sql);

  bool is_whole(const mysql::Expr& expr, Place place, bool nested) const;
  bool has_aggregate(const mysql::Expr& expr, Place place) const;
  bool splits(const Part& each) const;
  Carrier carrier(size_t index) const;
  std::string input(size_t index) const {
    return filled(carrier(index).ranked, probed_name(index));
  }
  std::string inner_sql(bool with_rows) const;
  std::string items(std::span<const Field> fields, RowEncoding encoding) const;

  const Outputs outputs_;
  const bool only_distinct_;  // It has no GROUP BY and no aggregate.
  const bool strict_;         // ONLY_FULL_GROUP_BY
  bool counts_keys_apart_ = true;
  std::vector<Part> parts_;
  std::vector<Carrier> carriers_;
  std::vector<std::string> fold_list_;
  std::vector<std::string> items_;
  std::string folds_;
  std::string final_groups_;
  std::string final_clauses_;
  std::string shard_sql_;
};

}  // namespace shunt::router
