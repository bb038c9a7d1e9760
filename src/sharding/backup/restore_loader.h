#pragma once

#include "mysql/client/connection_pool.h"
#include "sharding/backup/dump_file.h"
#include "sharding/backup/restore_plan.h"

// Loads and verifies the staging tables of one shard. Each function is idempotent and thread-safe.
namespace shunt::sharding::backup {

// The table that stores a shard's restore state. The row with `block` = 0 holds the
// ShardRestorePlan. Every other row holds the checksum of one block's rows on this shard, and
// commits in the same transaction as those rows.
constexpr std::string_view kRestoreStateTable = "_shunt_restore";

// Inserts the rows at `row_offsets` into the staging table, unless `block` is already loaded on
// this shard.
void load_block_rows(mysql::ConnectionPool& pool, const DumpBlock& block, const RowBuffer& rows,
                     std::span<const size_t> row_offsets, std::span<const mysql::Column> columns,
                     const std::stop_token& stop_token);

// Returns the shard's row count for each loaded block from `first_offset` to `last_offset`
// inclusive, keyed by block offset.
std::map<uint64_t, uint64_t> read_loaded_row_counts(mysql::ConnectionPool& pool,
                                                    uint64_t first_offset, uint64_t last_offset);
// Returns the checksum of all rows that were sent to the shard, keyed by table index.
std::map<size_t, Checksum> read_loaded_checksums(mysql::ConnectionPool& pool);

// Builds the deferred indexes of `table`. Throws NonRetryableError if the checksum of the staging
// table differs from `sent_checksum`.
void build_indexes_and_verify(mysql::ConnectionPool& pool, const StagedTable& table,
                              std::span<const mysql::Column> columns, const Checksum& sent_checksum,
                              const std::stop_token& stop_token);

// Throws NonRetryableError if repartitioning has put a row on a different shard than the parent row
// that its foreign key references.
void check_orphan_rows(mysql::ConnectionPool& pool, const ShardRestorePlan& shard_plan,
                       const std::stop_token& stop_token);

}  // namespace shunt::sharding::backup
