#pragma once

#include <stop_token>

#include "clickhouse/copy/shard_change.h"

namespace shunt::clickhouse {

// Keeps staged copies valid after their source parts were merged with other parts, such as inserts.
//
// A merged part contains the copied rows plus residual rows. This stages the residual rows on their
// own shard and appends a unit that replaces the merged parts with them. That unit and the units
// whose parts it takes over get one `commit_group`.
//
// `table_name` is the current name of the user's table, which is only read. Returns false and
// leaves `units` unchanged if no source part was merged, if a merge changed or removed a copied
// row, if a query fails, or if `stop_token` is triggered. The names of the new staging tables end
// in the token of one of `units`.
bool rebase_units(const Table& table, const TableName& table_name, std::vector<StagedUnit>& units,
                  const std::stop_token& stop_token);

}  // namespace shunt::clickhouse
