#include "router/analyzer/route.h"

#include <charconv>

#include "base/strings.h"
#include "router/analyzer/writes.h"
#include "sharding/metadata/shard_metadata.h"

namespace shunt::router {
namespace {

using mysql::Expr;
using mysql::Statement;
using Verb = Statement::Verb;

constexpr std::string_view kNamedLocks =
    "get_lock release_lock release_all_locks is_free_lock is_used_lock";
constexpr std::string_view kSequences = "nextval lastval setval";
constexpr std::string_view kOfOneServer = "user current_user session_user system_user version";

class Router {
 public:
  Router(const Statement& statement, const sharding::Catalog& catalog, Keys& keys)
      : statement_(statement),
        catalog_(catalog),
        reach_(statement, catalog, keys),
        writes_(statement, catalog, keys, reach_, route_) {}

  Route run() {
    route_.writes = statement_.verb != Verb::kSelect;
    sharding::ShardSet shards = reach_.shards();
    const bool inserts = statement_.verb == Verb::kInsert || statement_.verb == Verb::kReplace;
    const auto written = inserts ? std::vector{reach_.look_up(statement_.targets.front())}
                                 : writes_.changed_tables();
    if (inserts) writes_.insertion(written.front(), shards);
    route_.tables = reach_.tables();
    route_.shards = shards.to_vector();
    for (const sharding::MappedTable* table : written) {
      if (table != nullptr && table->rule != nullptr) writes_.keep_key(*table);
    }
    const auto shared = std::ranges::find_if(
        written, [](auto* table) { return table != nullptr && table->rule == nullptr; });
    if (route_.shards.empty() && !reach_.uses().empty()) {  // No row can match, on any shard.
      route_.shards = {reach_.uses().front().table->rule->placement.default_shard};
    }
    check_calls();
    if (shared != written.end()) {
      shared_write(**shared);
    } else if (route_.shards.size() > 1) {
      route_.writes ? split_write(written) : several_reads();
    } else if (!route_.shards.empty()) {
      route_.kind = Route::Kind::kOne;
    } else if (!reach_.unsharded_table().empty()) {
      route_.kind = Route::Kind::kHome;
    }
    return std::move(route_);
  }

 private:
  void check_calls() {
    mysql::Visitor{
        .on_expr =
            [&](const Expr& expr, int) {
              if (expr.is_operator(":="))
                throw PreconditionError("a variable would be assigned on one shard only; use SET");
              if (expr.kind != Expr::Kind::kCall) return;
              if (catalog_.is_opaque_function({expr.qualifier.database, expr.name})) {
                throw PreconditionError(
                    "the stored function {} may use tables of the map, and would see one shard's "
                    "rows; declare it NO SQL if it uses none",
                    expr.name);
              }
              if (expr.is_call_to(kSequences) || expr.is_call_to(kNamedLocks)) {
                if (std::ranges::any_of(route_.tables, [&](auto& name) {
                      return catalog_.find_table({"", name});
                    })) {
                  throw PreconditionError(
                      "{}() would act on each shard apart; call it in a statement of its own",
                      expr.name);
                }
                route_.takes_named_lock |= expr.is_call_to(kNamedLocks);
              }
              if (expr.is_call_to("last_insert_id") && !expr.operands.empty())
                sets_insert_id_ = true;
            },
        .on_select = [&](const mysql::Select& each,
                         int) { route_.locks |= each.locking_span.end > each.locking_span.begin; }}
        .visit_tree(statement_);
    if (sets_insert_id_) route_.counting = Route::Counting::kUnknown;
    if (sets_insert_id_ && !route_.writes) {
      throw PreconditionError("a SELECT would set LAST_INSERT_ID on some shards only");
    }
  }

  void shared_write(const sharding::MappedTable& table) {
    if (!route_.shards.empty() || !reach_.unsharded_table().empty()) {
      throw PreconditionError("a write to the shared table {} may use only shared tables",
                              table.name);
    }
    bool varies = table.has_volatile_default || sets_insert_id_;
    mysql::Visitor{.on_expr =
                       [&](const Expr& expr, int) {
                         varies |= expr.is_call_to(mysql::kVolatileFunctions) ||
                                   expr.is_call_to(kOfOneServer) || expr.name.starts_with("@@");
                       },
                   .on_select = [&](const mysql::Select& each, int) { varies |= each.has_limit; }}
        .visit_tree(statement_);
    const bool numbers_selected_rows = !table.auto_increment_column.empty() &&
                                       statement_.values.empty() &&
                                       route_.counting != Route::Counting::kNo;
    if (varies || numbers_selected_rows || !statement_.returning.empty()) {
      throw PreconditionError(
          "this write could leave the shared table {} different on each shard: it has a LIMIT, "
          "RETURNING, or a value that each server makes for itself",
          table.name);
    }
    require_transactions(table);
    route_.kind = Route::Kind::kShared;
    route_.shards = catalog_.get_map().get_shard_ids();
  }

  static void require_transactions(const sharding::MappedTable& table) {
    if (table.is_transactional) return;
    throw PreconditionError(
        "{} is not an InnoDB table, so a write to several shards could not be undone", table.name);
  }

  void split_write(const std::vector<const sharding::MappedTable*>& written) {
    const mysql::Select& rows = statement_.row_source;
    auto refuse = [](std::string_view what) {
      throw PreconditionError("a write to several shards cannot {}; give one shard's keys", what);
    };
    const bool inserts = statement_.verb == Verb::kInsert || statement_.verb == Verb::kReplace;
    require_no_unsharded_table();
    if (!route_.places.empty() && !reach_.uses().empty()) refuse("read sharded tables in VALUES");
    if (route_.places.empty()) find_anchor();
    if (inserts && route_.places.empty() &&
        !(writes_.keeps_selected_keys() && is_row_by_row(rows))) {
      refuse("insert selected rows, unless each keeps its key and none is grouped or limited");
    }
    if (!rows.order_by.empty() && (rows.has_limit || !statement_.returning.empty())) {
      refuse("have ORDER BY together with LIMIT or RETURNING");
    }
    if (sets_insert_id_) refuse("set LAST_INSERT_ID");
    if (contains_expression(statement_, [](const Expr& expr) {
          return expr.is_call_to("match rownum") ||
                 (expr.is_call_to("rand") && !expr.operands.empty());
        })) {
      refuse("rank full text, number rows or seed RAND");
    }
    for (const sharding::MappedTable* table : written) {
      if (table != nullptr) require_transactions(*table);
    }
    route_.kind = Route::Kind::kSplit;
    // A plain INSERT waits only for a duplicate.
    route_.at_once = statement_.verb == Verb::kInsert && !route_.places.empty() &&
                     !statement_.has_ignore && statement_.assignments.empty();
  }

  void require_no_unsharded_table() const {
    if (!reach_.unsharded_table().empty()) {
      throw PreconditionError(
          "{} is not sharded, so each shard has its own; give one shard's key, use LOCAL "
          "SELECT, or list it as shared",
          reach_.unsharded_table());
    }
  }

  void find_anchor() {
    const mysql::Select& query = statement_.row_source;
    if (!query.set_operands.empty()) {
      throw PreconditionError(
          "UNION, EXCEPT and INTERSECT do not work across shards; give one shard's keys");
    }
    const Reach::Use* anchor = reach_.anchor(query);
    if (anchor == nullptr) {
      throw PreconditionError(
          "a join or subquery would need rows from different shards; join on the sharding "
          "key, or give one shard's key for each sharded table");
    }
    anchor_ = anchor;
    route_.anchor = *anchor;
    if (!anchor->shards.to_vector().empty()) route_.shards = anchor->shards.to_vector();
  }

  void several_reads() {
    const mysql::Select& query = statement_.row_source;
    require_no_unsharded_table();
    find_anchor();
    route_.kind = Route::Kind::kMany;
    route_.at_once = true;
    for (const auto* list : {&query.items, &query.group_by, &query.order_by}) {
      for (const Expr& each : *list) note_keys(each, *anchor_);
    }
    if (query.having) note_keys(*query.having, *anchor_);
  }

  void note_keys(const Expr& expr, const Reach::Use& anchor) {
    if (reach_.key_of(expr, statement_.row_source) == &anchor)
      route_.key_columns.push_back(&expr.strip_parentheses());
    for (const Expr& operand : expr.operands) note_keys(operand, anchor);
  }

  const Statement& statement_;
  const sharding::Catalog& catalog_;
  Reach reach_;
  Route route_;
  Writes writes_;
  const Reach::Use* anchor_ = nullptr;
  bool sets_insert_id_ = false;
};

}  // namespace

Route route(const Statement& statement, const sharding::Catalog& catalog, Keys& keys) {
  return Router(statement, catalog, keys).run();
}

uint64_t row_count(std::string_view digits) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end()) {
    throw PreconditionError("{} is not a whole number of rows", digits);
  }
  return value;
}

void send_to_keeper(Route& route, std::span<const mysql::Token> tokens,
                    const sharding::ShardMap& map) {
  bool wanted = false;
  bool has_tables = false;
  for (size_t i = 0; i + 1 < tokens.size(); ++i) {
    const std::string& word = tokens[i].key;
    const bool called = tokens[i + 1].key == "(";
    route.takes_named_lock |= called && word == "get_lock";
    wanted |= called ? is_in_word_list(word, kNamedLocks) || is_in_word_list(word, kSequences)
                     : word == "value" && tokens[i + 1].key == "for";
    has_tables |= word == "from";
  }
  if (wanted && !has_tables && !route.writes) route.shards = {map.get_metadata_shard()};
}

bool mentions_the_map(std::span<const mysql::Token> tokens, const sharding::Catalog& catalog) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string& text = tokens[i].text;
    if (tokens[i].key == ":=" || (i > 0 && tokens[i - 1].key == "into" && text.starts_with('@'))) {
      return true;
    }
    if (!tokens[i].is_identifier()) continue;
    const mysql::TableName name{i >= 2 && tokens[i - 1].key == "." ? tokens[i - 2].text : "", text};
    if (catalog.find_table(name) != nullptr || catalog.is_opaque_view(name) ||
        catalog.is_opaque_function(name) || text.starts_with(sharding::kInternalPrefix)) {
      return true;
    }
  }
  return false;
}

}  // namespace shunt::router
