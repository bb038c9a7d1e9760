#pragma once

#include "clickhouse/client/sql.h"

namespace shunt::clickhouse {

// A parsed statement of the form:
// ALTER TABLE db.table MOVE PART 'name' | PARTITION ID 'id' | PARTITION value TO SHARD 'shard'
struct MoveStatement {
  TableName table;
  // Exactly one of `part_name`, `partition_id` and `partition_value` is non-empty.
  std::string part_name;
  std::string partition_id;
  std::string partition_value;  // This is a result of normalize_partition_value().
  std::string target_shard;     // This is a shard number or a Keeper path.

  // Returns whether `text` begins with ALTER TABLE.
  static bool is_alter_table(std::string_view text);
  // Throws PreconditionError if `text` is not an ALTER TABLE ... MOVE ... TO SHARD statement.
  static MoveStatement parse(std::string_view text);
};

// Returns `value` without the whitespace between its tokens. A single string literal is unquoted.
std::string normalize_partition_value(std::string_view value);

}  // namespace shunt::clickhouse
