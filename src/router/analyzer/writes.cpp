#include "router/analyzer/writes.h"

#include "base/strings.h"
#include "router/protocol/messages.h"

namespace shunt::router {
namespace {

using mysql::Expr;
using mysql::is_same_identifier;
using Verb = mysql::Statement::Verb;

bool sets(const mysql::Assignment& each, const mysql::TableRef& ref,
          const sharding::MappedTable* table) {
  if (!each.column.qualifier.table.empty()) return ref.matches_qualifier(each.column.qualifier);
  return table == nullptr || table->find_column(each.column.name) != nullptr;
}

}  // namespace

std::vector<const sharding::MappedTable*> Writes::changed_tables() const {
  std::vector<const sharding::MappedTable*> changed;
  if (!route_.writes) return changed;
  for (const mysql::TableRef& ref : statement_.row_source.tables) {
    const sharding::MappedTable* table = catalog_.find_table(ref.name);
    auto deleted = [&](const mysql::TableName& target) { return ref.matches_qualifier(target); };
    auto assigned = [&](const mysql::Assignment& each) { return sets(each, ref, table); };
    if (statement_.row_source.tables.size() == 1 ||
        std::ranges::any_of(statement_.targets, deleted) ||
        std::ranges::any_of(statement_.assignments, assigned)) {
      changed.push_back(table);
    }
  }
  return changed;
}

void Writes::keep_key(const sharding::MappedTable& table) const {
  for (const auto& each : statement_.assignments) {
    if (!is_same_identifier(each.column.name, table.key.name) || sets_what_it_is(each, table))
      continue;
    const bool its_own = std::ranges::any_of(statement_.row_source.tables, [&](auto& ref) {
      return catalog_.find_table(ref.name) == &table && sets(each, ref, &table);
    });
    if (!its_own && statement_.verb == Verb::kUpdate) continue;
    throw PreconditionError(
        "the sharding key {}.{} cannot be changed; delete the row and insert it again", table.name,
        table.key.name);
  }
}

// Object mappers set every column, the key too.
bool Writes::sets_what_it_is(const mysql::Assignment& each,
                             const sharding::MappedTable& table) const {
  auto is_key = [&](const Expr& expr) {
    return expr.kind == Expr::Kind::kColumn && is_same_identifier(expr.name, table.key.name);
  };
  const Expr& value = each.value.strip_parentheses();
  const mysql::Select& rows = statement_.row_source;
  if (statement_.verb != Verb::kUpdate) {
    // The new row's key has this shard for its owner.
    return (is_key(value) && rows.tables.empty()) ||
           (value.is_call_to("values value") && value.operands.size() == 1 &&
            is_key(value.operands[0]));
  }
  if (rows.tables.size() > 1) return false;
  if (is_key(value)) return true;
  const auto constant = keys_.constant(value);
  if (!constant || !rows.where || route_.shards.size() != 1) return false;
  return std::ranges::any_of(get_conjuncts(*rows.where), [&](const Expr* test) {
    return test->is_operator("=") && is_key(test->operands[0]) &&
           keys_.constant(test->operands[1]) == constant &&
           keys_.storing(table, &value) == route_.shards.front();
  });
}

void Writes::insertion(const sharding::MappedTable* table, sharding::ShardSet& shards) {
  route_.counting = Route::Counting::kUnknown;
  if (table == nullptr) return;
  const auto& rows = statement_.values;
  const bool all_defaults = !rows.empty() && rows.front().empty();
  const bool positional = statement_.columns.empty() && !all_defaults;
  const auto columns = positional ? get_visible_column_names(table->columns) : statement_.columns;
  // With the names written out, the server cannot take another value for the key than we did.
  if (const auto place = statement_.columns_offset; place && positional) {
    route_.splices.push_back(
        {{*place, *place}, " (" + join_strings(columns, ", ", mysql::quote_identifier) + ")"});
  }
  auto position = [&](const std::string& column) -> size_t {
    return std::ranges::find_if(columns,
                                [&](auto& each) { return is_same_identifier(each, column); }) -
           columns.begin();
  };
  const size_t key = position(table->key.name);
  const size_t counter = position(table->auto_increment_column);
  for (const auto& row : rows) {
    if (row.size() != columns.size()) {
      throw SqlError(1136, "21S01", "Column count doesn't match value count");
    }
    if (table->rule == nullptr) continue;
    route_.places.push_back({keys_.storing(*table, key < row.size() ? &row[key] : nullptr),
                             counter >= row.size() || !is_given(row[counter])});
    shards.add(route_.places.back().shard);
  }
  if (rows.empty() && table->rule != nullptr) selected_key(*table, key, shards);
  auto gives_counter = [&](auto& row) { return counter < row.size() && is_given(row[counter]); };
  if (table->auto_increment_column.empty() ||
      (!rows.empty() && std::ranges::all_of(rows, gives_counter))) {
    route_.counting = Route::Counting::kNo;
  } else if (counter == columns.size() && statement_.assignments.empty() &&
             statement_.returning.empty()) {
    route_.counting = Route::Counting::kYes;
  }
}

bool Writes::is_given(const Expr& value) const {
  return sharding::Decimal::parse(keys_.constant(value).value_or(""))
             .value_or(sharding::Decimal()) != sharding::Decimal();
}

void Writes::selected_key(const sharding::MappedTable& table, size_t key,
                          sharding::ShardSet& shards) {
  const mysql::Select& rows = statement_.row_source;
  const auto stars = std::ranges::count(rows.items, Expr::Kind::kStar, &Expr::kind);
  if (rows.set_operands.empty() && !rows.has_rollup &&
      !(aggregates(rows) && rows.group_by.empty())) {
    const Reach::Use* source = nullptr;
    if (stars == 0 && key < rows.items.size()) {
      source = reach_.key_of(rows.items[key], rows);
      if (source == nullptr) return shards.add(keys_.storing(table, &rows.items[key]));
    } else if (stars == 1 && rows.items.size() == 1 && rows.tables.size() == 1) {
      const sharding::MappedTable* from = catalog_.find_table(rows.tables[0].name);
      const auto names =
          from != nullptr ? get_visible_column_names(from->columns) : std::vector<std::string>();
      if (key < names.size()) source = reach_.key_of({Expr::Kind::kColumn, {}, names[key]}, rows);
    }
    if (source != nullptr && !source->ref->is_nullable &&
        source->table->colocation_group == table.colocation_group &&
        source->table->key.has_same_type(table.key) &&
        table.key.name != table.auto_increment_column &&
        (table.key.is_nullable || !source->table->key.is_nullable)) {
      keeps_selected_keys_ = true;
      return;
    }
  }
  throw PreconditionError(
      "INSERT ... SELECT must take the sharding key {}.{} from a plain value, or from the "
      "key of a table that is sharded alike",
      table.name, table.key.name);
}

}  // namespace shunt::router
