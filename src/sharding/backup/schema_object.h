#pragma once

#include "mysql/client/connection.h"

namespace shunt::sharding::backup {

// A trigger, view, procedure, function or event.
struct SchemaObject {
  std::string kind;  // The SQL keyword, such as "TRIGGER".
  std::string name;
  std::string table;  // Only a trigger has a table.
  // The DDL statement is: CREATE algorithm definer modifier kind name [timing ON table] body.
  std::string algorithm;
  std::string definer;
  std::string modifier;
  std::string timing;
  std::string body;
  std::string session_settings;  // The variables of the session that created the object.

  bool is_trigger() const { return kind == "TRIGGER"; }
  std::string get_label() const;  // Returns the kind and name, such as "trigger audit".
  bool operator==(const SchemaObject&) const = default;
};

// Returns the objects in the current database that are visible to the account, except shunt's
// internal ones. Only `kind`, `name`, `table`, `timing` and `definer` are set. A table's triggers
// are in firing order.
std::vector<SchemaObject> list_schema_objects(mysql::Connection& connection);
// Returns the guard triggers that resharding has installed, with the same members set as by
// list_schema_objects().
std::vector<SchemaObject> list_guard_triggers(mysql::Connection& connection);
// Throws PreconditionError unless the account has the space-separated `privileges` on the entire
// database. `alternative_hint` is appended to the error message.
void require_privileges(mysql::Connection& connection, std::string_view privileges,
                        std::string_view alternative_hint = "");
// Sets the members of `object` that list_schema_objects() leaves empty. Throws PreconditionError if
// its definition cannot be read.
void read_object_definition(mysql::Connection& connection, SchemaObject& object);

// Creates `object` under its original session settings, then restores the session's current ones.
void create_object(mysql::Connection& connection, const SchemaObject& object);
// Drops `object` if it exists.
void drop_object(mysql::Connection& connection, const SchemaObject& object);

}  // namespace shunt::sharding::backup
