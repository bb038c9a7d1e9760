// Fuzzes SQL parsing and routing. The input is a client's statement, which must be either routed or
// rejected with PreconditionError or SqlError.

#include "base/strings.h"
#include "invariant.h"
#include "mysql/sql/parser.h"
#include "router/analyzer/route.h"
#include "router/executor/query.h"
#include "router/executor/table_change.h"
#include "sharding/map/map_file.h"

namespace {

using namespace shunt;
using namespace shunt::router;

sharding::Catalog make_catalog() {
  sharding::Catalog catalog(std::make_shared<sharding::ShardMap>(sharding::parse_map(R"(
version: 1
namespaces:
  - {namespace: a, index: k, default_shard: 0, keys: [{shard_id: 1, values: [[1, 9]]}]}
  - {namespace: b, index: k, default_shard: 0, keys: [{shard_id: 1, values: [[1, 9]]}]}
  - {namespace: c, index: k, default_shard: 0, keys: [{shard_id: 1, values: [x]}]}
shared: [s]
shards: [{shard_id: 0, dsns: ["mysql://one/d"]}, {shard_id: 1, dsns: ["mysql://two/d"]}])",
                                                                                     "map")),
                            nullptr);
  for (std::string table_name : {"a", "b", "c", "s"}) {
    const mysql::Column key_column{"k", table_name == "c" ? "varbinary" : "int"};
    const sharding::Decimal max_key = sharding::Decimal::from_power_of_ten(9);
    catalog.add_table({.name = table_name,
                       .columns = {key_column, {"id", "int"}},
                       .key = {key_column, false, 10, 0, sharding::Decimal::from_power_of_ten(0),
                               -max_key, max_key},
                       .auto_increment_column = "id"});
  }
  return catalog;
}

void check_spans(const mysql::Statement& tree) {
  mysql::Visitor{.on_expr = [&](const mysql::Expr& expr, int) {
    check_invariant(expr.span.begin <= expr.span.end && expr.span.end <= tree.text.size(),
                    "an expression's span lies within the statement text");
    size_t min_offset = expr.span.begin;
    for (const mysql::Expr& operand : expr.operands) {
      check_invariant(min_offset <= operand.span.begin && operand.span.end <= expr.span.end,
                      "operand spans are ordered and lie within the parent span");
      min_offset = operand.span.end;
    }
  }}.visit_tree(tree);
}

void check_routing(const std::string& text, mysql::SqlMode quoting) {
  static const sharding::Catalog catalog = make_catalog();
  const Query query(expand_executable_comments(text, quoting, {true, 101100}), quoting);
  query.with_facts({});
  if (query.words().matches_token("create alter drop truncate rename"))
    TableChange::read(query.words(), catalog);
  if (query.tree() == nullptr) return;
  check_spans(*query.tree());
  TextKeys text_keys([](const std::string&) { return mysql::QueryResult(); });
  Keys keys(query.sql(), [](int ordinal) { return std::to_string(ordinal); }, text_keys);
  const Route statement_route = route(*query.tree(), catalog, keys);
  check_invariant(!statement_route.writes || statement_route.kind != Route::Kind::kMany,
                  "a write never has route kind kMany");
  check_invariant(statement_route.kind != Route::Kind::kSplit || statement_route.anchor ||
                      !statement_route.places.empty(),
                  "a kSplit route has an anchor or a shard for each row");
  check_invariant(statement_route.kind != Route::Kind::kMany || !statement_route.shards.empty(),
                  "a kMany route has at least one shard");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string text(reinterpret_cast<const char*>(data), size);
  const mysql::SqlMode quoting{size % 5 == 1, size % 5 != 2, size % 5 == 3};
  try {
    check_routing(text, quoting);
    check_spans(mysql::parse_bulk_statement(text, quoting));
  } catch (const PreconditionError&) {
    return 0;
  } catch (const SqlError&) {
    return 0;
  }
  return 0;
}
