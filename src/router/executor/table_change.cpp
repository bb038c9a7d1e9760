#include "router/executor/table_change.h"

#include "base/strings.h"
#include "router/analyzer/route.h"
#include "sharding/metadata/shard_metadata.h"

namespace shunt::router {
namespace {

class ChangeReader {
 public:
  ChangeReader(mysql::TokenStream words, const sharding::Catalog& catalog)
      : words_(words), catalog_(catalog) {}

  TableChange run() {
    const std::string verb = words_.consume_token().key;
    change_.creates = verb == "create";
    change_.drops = verb == "drop";
    words_.accept_phrase("or replace");
    while (words_.accept_token("temporary online offline ignore unique fulltext spatial")) {
      change_.temporary |= words_.get_previous_token().key == "temporary";
    }
    if (words_.accept_token("index")) {
      while (!words_.accept_token("on")) words_.consume_token();
      table();
    } else if (words_.accept_token("table tables") || verb == "truncate") {
      if (!words_.accept_phrase("if exists")) words_.accept_phrase("if not exists");
      tables(verb);
    } else {
      throw PreconditionError("the router changes only tables and indexes; run this on each shard");
    }
    return change_;
  }

 private:
  const sharding::MappedTable* table() {
    const mysql::TableName name = words_.parse_table_name();
    if (!name.database.empty() &&
        !(catalog_.is_sharded_database(name.database) && catalog_.has_single_database_name())) {
      throw PreconditionError(
          "the router changes tables only in the sharded database; write {} by itself", name.table);
    }
    if (name.table.starts_with(sharding::kInternalPrefix))
      throw PreconditionError("{} is shunt's", name.table);
    const sharding::MappedTable* mapped = catalog_.find_table(name);
    if (mapped != nullptr && change_.temporary) {
      throw PreconditionError("{} is in the map, so no temporary table may have its name",
                              name.table);
    }
    change_.tables.push_back(mapped != nullptr ? mapped->name : name.table);
    return mapped;
  }

  void renamed(const sharding::MappedTable* mapped) const {
    if (mapped == nullptr) return;
    throw PreconditionError(
        "the map places {} by its name, so it cannot take part in a rename or an exchange",
        mapped->name);
  }

  void tables(const std::string& verb) {
    const sharding::MappedTable* first = table();
    if (verb == "rename") {
      renamed(first);
      while (words_.accept_token("to ,")) renamed(table());
      words_.expect_end();
    }
    while (verb == "drop" && words_.accept_token(",")) table();
    const mysql::Token* rest = &words_.peek_token();
    bool selects = false;
    for (int depth = 0; !words_.is_at_end();) {
      depth += words_.matches_token("(") ? 1 : words_.matches_token(")") ? -1 : 0;
      selects |=
          words_.matches_token("select table") || (depth == 0 && words_.matches_token("values"));
      if (verb == "alter" && depth == 0) {
        alteration(first);
      } else {
        words_.consume_token();
      }
    }
    if (!change_.creates || !selects) return;
    if (!change_.temporary || mentions_the_map({rest, &words_.peek_token()}, catalog_)) {
      throw PreconditionError(
          "CREATE TABLE ... SELECT would copy each shard's own rows; create the table, and "
          "then fill it");
    }
  }

  void alteration(const sharding::MappedTable* altered) {
    const bool other_table = words_.accept_token("table");  // EXCHANGE or CONVERT a partition.
    if (other_table ||
        (words_.matches_token("rename") && !words_.matches_token("column index key", 1))) {
      if (!other_table) words_.consume_token();
      words_.accept_token("to as");
      renamed(altered);
      return renamed(table());
    }
    const std::string action = words_.consume_token().key;
    if (altered == nullptr || altered->rule == nullptr || altered->key.name.empty()) return;
    const sharding::KeyColumn& key = altered->key;
    bool harms = action == "convert" && words_.matches_token("to") && !key.charset.empty();
    if (is_in_word_list(action, "modify change drop rename")) {
      words_.accept_token("column");
      words_.accept_phrase("if exists");
      harms = words_.peek_token().is_identifier() &&
              mysql::is_same_identifier(words_.peek_token().text, key.name) &&
              !(action == "modify" && key.is_integer() && words_.matches_token("bigint", 1) &&
                words_.matches_token("unsigned", 2) == key.full_type.contains("unsigned"));
    }
    // A key that is unfit already may be mended.
    if (!harms || !altered->routing_error.empty()) return;
    throw PreconditionError(
        "changing the sharding key {}.{} could leave rows on the wrong shard; only MODIFY to "
        "BIGINT is allowed",
        altered->name, key.name);
  }

  mysql::TokenStream words_;
  const sharding::Catalog& catalog_;
  TableChange change_;
};

}  // namespace

TableChange TableChange::read(mysql::TokenStream words, const sharding::Catalog& catalog) {
  return ChangeReader(words, catalog).run();
}

}  // namespace shunt::router
