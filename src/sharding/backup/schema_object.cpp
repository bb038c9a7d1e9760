#include "sharding/backup/schema_object.h"

#include <format>

#include "base/strings.h"
#include "mysql/sql/dialect.h"
#include "mysql/sql/lexer.h"
#include "sharding/backup/backup_context.h"

namespace shunt::sharding::backup {
namespace {

using mysql::quote_identifier;
using mysql::quote_literal;

constexpr const char* kListTriggersSql =
    "SELECT 'TRIGGER', TRIGGER_NAME, DEFINER, EVENT_OBJECT_TABLE, CONCAT(ACTION_TIMING, ' ',"
    " EVENT_MANIPULATION) FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA ="
    " DATABASE() ORDER BY 4, 5, ACTION_ORDER";

// `account` is "user@host" or a role name.
std::string build_definer_clause(std::string_view account) {
  const size_t separator_index = account.rfind('@');
  std::string user_clause = "DEFINER = " + quote_identifier(account.substr(0, separator_index));
  if (separator_index == std::string_view::npos || separator_index + 1 == account.size())
    return user_clause;
  return user_clause + "@" + quote_identifier(account.substr(separator_index + 1));
}

void append_objects(const mysql::QueryResult& result, std::vector<SchemaObject>& objects) {
  for (size_t i = 0; i < result.rows.size(); ++i) {
    objects.push_back({.kind = result.get_string(i, 0),
                       .name = result.get_string(i, 1),
                       .table = result.get_string(i, 3),
                       .definer = build_definer_clause(result.get_string(i, 2)),
                       .timing = result.get_string(i, 4)});
  }
}

// Returns the offset in `statement` after the object's name, or npos. The name is in backticks or,
// under ANSI_QUOTES, in double quotes.
size_t find_name_end(std::string_view statement, const SchemaObject& object) {
  size_t end_offset = std::string::npos;
  for (const std::string& quoted_name :
       {quote_identifier(object.name), '"' + replace_all(object.name, "\"", "\"\"") + '"'}) {
    const std::string kind_and_name = std::format(" {} {}", object.kind, quoted_name);
    if (const size_t offset = statement.find(kind_and_name); offset != std::string::npos) {
      end_offset = std::min(end_offset, offset + kind_and_name.size());
    }
  }
  return end_offset;
}

}  // namespace

std::string SchemaObject::get_label() const { return to_lowercase(kind) + " " + name; }

std::vector<SchemaObject> list_schema_objects(mysql::Connection& connection) {
  std::vector<SchemaObject> objects;
  for (const char* query :
       {"SELECT ROUTINE_TYPE, ROUTINE_NAME, DEFINER FROM information_schema.ROUTINES WHERE"
        " ROUTINE_SCHEMA = DATABASE() ORDER BY 1, 2",
        kListTriggersSql,
        "SELECT 'VIEW', TABLE_NAME, DEFINER FROM information_schema.VIEWS WHERE TABLE_SCHEMA ="
        " DATABASE() ORDER BY 2",
        "SELECT 'EVENT', EVENT_NAME, DEFINER FROM information_schema.EVENTS WHERE EVENT_SCHEMA ="
        " DATABASE() ORDER BY 2"}) {
    append_objects(connection.execute(query), objects);
  }
  std::erase_if(objects, [](auto& object) {
    return is_internal_name(object.name) || is_internal_name(object.table);
  });
  return objects;
}

std::vector<SchemaObject> list_guard_triggers(mysql::Connection& connection) {
  std::vector<SchemaObject> guard_triggers;
  append_objects(connection.execute(kListTriggersSql), guard_triggers);
  std::erase_if(guard_triggers,
                [](auto& trigger) { return !trigger.name.starts_with(kGuardTriggerPrefix); });
  return guard_triggers;
}

// The server silently omits the objects for which the account has no privilege, so the grants are
// checked explicitly.
void require_privileges(mysql::Connection& connection, std::string_view privileges,
                        std::string_view alternative_hint) {
  std::string granted_privileges;
  for (const mysql::Row& row : connection.execute("SHOW GRANTS").rows) {
    const std::string grant = row.front().value_or("");
    const size_t on_offset = grant.find(" ON ");
    const size_t scope_end_offset = grant.find(".* TO ", on_offset);
    if (scope_end_offset == std::string::npos) continue;
    const std::string scope = grant.substr(on_offset + 4, scope_end_offset - on_offset - 4);
    const std::string pattern =
        quote_literal(scope == "*" ? "%" : scope.substr(1, scope.size() - 2));
    if (connection.execute("SELECT DATABASE() LIKE " + pattern).get_uint64() == 1)
      granted_privileges += grant.substr(0, on_offset);
  }
  for (std::string_view required_privilege : split_string(privileges, ' ')) {
    if (granted_privileges.contains(required_privilege) ||
        granted_privileges.contains("ALL PRIVILEGES"))
      continue;
    throw PreconditionError(
        "{}: the account lacks the privilege {} on the database, so objects may be hidden from it. "
        "Grant "
        "the privilege{}",
        connection.get_endpoint().url.get_address(), required_privilege, alternative_hint);
  }
}

void read_object_definition(mysql::Connection& connection, SchemaObject& object) {
  auto make_error = [&](std::string_view reason) {
    return PreconditionError("{}: the {} {}. Exclude it with --skip {}",
                             connection.get_endpoint().url.get_address(), object.get_label(),
                             reason, object.name);
  };
  if (!is_in_word_list(object.kind, "TRIGGER VIEW PROCEDURE FUNCTION EVENT")) {
    throw make_error("has an unsupported object type");
  }
  const mysql::QueryResult show_create_result = connection.execute(
      std::format("SHOW CREATE {} {}", object.kind, quote_identifier(object.name)));
  const std::string statement = show_create_result.get_string(0, object.kind == "VIEW"    ? 1
                                                                 : object.kind == "EVENT" ? 3
                                                                                          : 2);
  if (statement.empty())
    throw make_error("has a definition that this account is not permitted to read");
  // MariaDB returns a trigger's statement verbatim, so it is tokenized to find the start of the
  // body.
  const auto quoting = mysql::SqlMode::parse(show_create_result.get_string(0, "sql_mode"));
  const size_t body_offset = object.is_trigger()
                                 ? find_phrase_end(statement, quoting, "for each row")
                                 : find_name_end(statement, object);
  if (body_offset == std::string::npos)
    throw make_error("has a CREATE statement that shunt cannot parse");
  object.body = statement.substr(body_offset);
  const std::string_view statement_prefix(statement.data(), object.is_trigger() ? 0 : body_offset);
  if (statement_prefix.starts_with("CREATE ALGORITHM="))
    object.algorithm = split_string(statement_prefix, ' ')[1];
  for (const char* modifier : {"SQL SECURITY DEFINER", "SQL SECURITY INVOKER", "AGGREGATE"}) {
    if (statement_prefix.contains(std::format(" {} {} ", modifier, object.kind)))
      object.modifier = modifier;
  }
  const std::string time_zone = show_create_result.get_string(0, "time_zone");
  object.session_settings =
      std::format("sql_mode = {}, collation_connection = {}{}",
                  quote_literal(show_create_result.get_string(0, "sql_mode")),
                  quote_literal(show_create_result.get_string(0, "collation_connection")),
                  time_zone.empty() ? "" : ", time_zone = " + quote_literal(time_zone));
}

void create_object(mysql::Connection& connection, const SchemaObject& object) {
  connection.execute(
      "SET @mode = @@sql_mode, @collation = @@collation_connection, @zone = @@time_zone");
  auto restore_session_settings = [&] {
    connection.execute(
        "SET sql_mode = @mode, collation_connection = @collation, time_zone = @zone");
  };
  const std::string trigger_clause =
      std::format(" {} ON {} FOR EACH ROW", object.timing, quote_identifier(object.table));
  try {
    connection.execute("SET " + object.session_settings);
    connection.execute(std::format("CREATE {} {} {} {} {}{}{}", object.algorithm, object.definer,
                                   object.modifier, object.kind, quote_identifier(object.name),
                                   object.is_trigger() ? trigger_clause : "", object.body));
  } catch (const Error&) {
    if (connection.is_open()) restore_session_settings();
    throw;
  }
  restore_session_settings();
}

void drop_object(mysql::Connection& connection, const SchemaObject& object) {
  connection.execute(
      std::format("DROP {} IF EXISTS {}", object.kind, quote_identifier(object.name)));
}

}  // namespace shunt::sharding::backup
