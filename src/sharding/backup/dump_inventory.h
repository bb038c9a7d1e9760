#pragma once

#include "sharding/backup/backup_context.h"
#include "sharding/backup/dump_manifest.h"

namespace shunt::sharding::backup {

// The tables and schema objects that a dump will contain.
struct DumpInventory {
  DumpManifest manifest;  // Its ShardChecksum values are zero until the rows are dumped.
  uint64_t estimated_row_count = 0;
  std::set<std::string> warnings;

  // `filter.mode` and `filter.shard` must be set. Throws PreconditionError if a table or object
  // cannot be dumped exactly.
  static DumpInventory collect_from_shards(BackupContext& context, const DumpFilter& filter);
};

}  // namespace shunt::sharding::backup
