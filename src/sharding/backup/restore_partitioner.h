#pragma once

#include "mysql/client/connection_pool.h"
#include "sharding/backup/dump_file.h"
#include "sharding/backup/restore_plan.h"

namespace shunt::sharding::backup {

// Returns, for each target shard, the byte offsets in `rows` of the rows that it receives. String
// keys are compared on the server of `collation_pool`, because only a server implements the
// column's collation.
std::map<ShardId, std::vector<size_t>> partition_rows(const DumpBlock& block, const RowBuffer& rows,
                                                      const DumpedTable& table,
                                                      const TableRouting& routing,
                                                      const ShardMap& map,
                                                      mysql::ConnectionPool& collation_pool);

}  // namespace shunt::sharding::backup
