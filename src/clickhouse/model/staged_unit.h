#pragma once

#include <string>
#include <vector>

#include "base/checksum.h"
#include "clickhouse/model/part.h"
#include "clickhouse/model/shard_number.h"

namespace shunt::clickhouse {

// The parts that a swap drops and attaches on one shard.
struct ShardChange {
  // The replica addresses identify the shard, because its number can change between two runs.
  std::vector<std::string> node_addresses;
  Parts old_parts;  // The parts to drop.
  Parts new_parts;  // The parts to attach, under their names in the staging table.
};

// A copied part, and the hard link that keeps its rows readable after it is merged.
struct SourcePart {
  ShardNumber shard;
  Part part;
  std::string snapshot_table;  // A table in the staging database of the shard's primary replica.
  Part snapshot_part;
};

// The state of a unit's copy, from the snapshot until the commit.
struct StagedUnit {
  std::string token;           // The name suffix of the unit's StagingTables.
  std::string mutation_epoch;  // The result of read_mutation_epoch() when the copy started.
  Checksum expected_checksum;
  std::vector<ShardChange> shard_changes;
  std::vector<SourcePart> source_parts;
  // Units with the same non-empty value are committed atomically. This member is not serialized.
  std::string commit_group;
};

}  // namespace shunt::clickhouse
