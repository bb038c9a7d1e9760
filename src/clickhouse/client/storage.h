#pragma once

#include <set>

#include "clickhouse/client/server.h"
#include "clickhouse/model/part.h"

// These functions inspect a table's storage on one server and build the SQL that modifies it.
namespace shunt::clickhouse {

// Returns the active, non-empty parts of `table`, sorted by partition id and then by block number.
Parts list_parts(const Server& server, const TableName& table);
Parts list_parts(const Server& server, const TableName& table,
                 const std::set<std::string>& partition_ids);

// Returns whether `partition_ids` have an inactive part on disk that no active part covers.
bool has_dropped_parts(const Server& server, const TableName& table,
                       const std::set<std::string>& partition_ids);

// Returns the elements of `parts` that have a lightweight UPDATE patch that is not yet
// materialized.
Parts find_parts_with_pending_patches(const Server& server, const TableName& table,
                                      const Parts& parts);

struct MutationStatus {
  uint64_t unfinished_count = 0;
  std::string epoch;  // This value changes with each new mutation.
};
MutationStatus read_mutation_status(const Server& server, const TableName& table);

struct DiskSpace {
  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;
};
// Returns the space on the disks in the storage policy of `table`, or on all disks if the table
// does not exist. Returns nullopt if the server version does not report disk space.
std::optional<DiskSpace> read_disk_space(const Server& server, const TableName& table);

// Returns one ALTER TABLE statement that contains build_command(item) for each of `items`.
template <typename Range, typename CommandBuilder>
std::string build_alter_sql(const TableName& table, const Range& items,
                            CommandBuilder build_command) {
  return "ALTER TABLE " + table.to_sql() + " " + join_strings(items, ", ", build_command);
}

// Returns SQL that hard-links `partition_ids` of `source_table` into `target_table`. The new parts
// are ordered after the existing parts.
std::string build_attach_partitions_sql(const TableName& target_table,
                                        const std::set<std::string>& partition_ids,
                                        const TableName& source_table);
// Returns SQL that replaces `partition_ids` of `target_table` with hard links to those of
// `source_table`. A replicated table does not deduplicate the new parts.
std::string build_replace_partitions_sql(const TableName& target_table,
                                         const std::set<std::string>& partition_ids,
                                         const TableName& source_table);
// Returns SQL that attaches the directories in detached/ that have the names of `parts`.
std::string build_attach_parts_sql(const TableName& table, const Parts& parts);
// Returns SQL that blocks until the replica on `server` has every part that the other replicas had.
std::string build_sync_replica_sql(const Server& server, const TableName& table);
std::string build_drop_table_sql(const Server& server, const TableName& table);

}  // namespace shunt::clickhouse
