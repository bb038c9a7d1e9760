#pragma once

#include "clickhouse/client/table.h"
#include "clickhouse/model/part.h"

namespace shunt::clickhouse {

// A table of hard links to some partitions of another table. Merges and row policies do not apply
// to it.
struct Snapshot {
  TableName table_name;
  // The requested parts, in request order, under their names in `table_name`.
  Parts selected_parts;
  Parts other_parts;
};

// Hard-links `partition_ids` of `source_table` into the empty `snapshot_table`. `selected_parts`
// must be in the order of list_parts(). Throws job::ObsoleteUnitError if one of them is no longer
// active.
Snapshot create_part_snapshot(const Node& node, const TableName& source_table,
                              const TableName& snapshot_table,
                              const std::set<std::string>& partition_ids,
                              const Parts& selected_parts, const QueryOptions& query_options);

// Returns SQL that moves `partition_ids` to detached/, from where individual parts can be attached.
std::string build_detach_partitions_sql(const TableName& table,
                                        const std::set<std::string>& partition_ids);

// Removes `other_parts` from `snapshot`. This can change the names in `selected_parts`.
void detach_other_parts(const Node& node, Snapshot& snapshot, const QueryOptions& query_options);

}  // namespace shunt::clickhouse
