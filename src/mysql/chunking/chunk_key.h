#pragma once

#include "mysql/schema/schema.h"

namespace shunt::mysql {

// A position in key order, immediately before or after all keys that have the prefix `values`. A
// bound never equals a row's key, so adjacent ranges that share a bound have no overlap and no gap.
// Key values are ordered only by the server, never by the client.
struct KeyBound {
  Row values;  // The key values, as selected by ChunkKey::build_select_list().
  bool is_after = false;

  bool operator==(const KeyBound&) const = default;
  std::string to_json() const;
  static KeyBound parse(std::string_view text);
};

struct KeyRange {
  KeyBound lower_bound;
  KeyBound upper_bound{{}, true};

  bool operator==(const KeyRange&) const = default;
  bool empty() const { return lower_bound == upper_bound; }
};

// The leading columns of an ordered index, by which a table is split into chunks. The columns may
// be nullable and need not be unique.
struct ChunkKey {
  std::string index_name;  // Empty if the key is TiDB's hidden row ID.
  std::vector<Column> columns;
  bool is_unique = false;  // True if no two rows can have equal key values.

  // Returns one key for each index of `table` that supports an ordered scan, unique keys first.
  static std::vector<ChunkKey> list_candidates(const Table& table);

  bool is_integer_id() const {
    return (is_unique || index_name.empty()) && columns.size() == 1 && columns.front().is_integer();
  }

  // These methods return SQL fragments. `table` is the table's name or alias in the statement.
  std::string build_index_hint() const;
  std::string build_select_list(const TableName& table) const;
  std::string build_order_by_list(const TableName& table, bool is_descending) const;
  std::string build_range_condition(const KeyRange& range, const TableName& table) const;

  // Returns the index name and the key's column definitions. Stored KeyBound values remain valid as
  // long as this signature is unchanged.
  std::string get_signature() const;
  // These methods format the key and a bound for plans and log messages.
  std::string to_string() const;
  std::string format_bound(const KeyBound& bound) const;
};

}  // namespace shunt::mysql
