#pragma once

#include "reindex/job/reindex_context.h"

namespace shunt::reindex {

struct Partition {
  std::string label;
  DocumentQuery document_query;
};

// Splits `document_query` into disjoint partitions of about `partition_size` documents. If `field`
// is not empty, the partitions are ranges of that field. Otherwise they are ranges of each shard's
// sequence numbers, which follow the order on disk and are therefore fastest to read. An index
// without sequence numbers is split into scroll slices, or into shards before version 5.
std::vector<Partition> partition_query(const Cluster& cluster, const Source& source,
                                       DocumentQuery document_query, const std::string& field,
                                       uint64_t partition_size);

// Returns a range query with `bounds` on `field`. For a date field, numeric bounds are interpreted
// as epoch milliseconds.
json build_range_query(const Source& source, const Version& version, const std::string& field,
                       json bounds);

// Throws PreconditionError unless `field` is a date or numeric field of `source`.
void check_range_field(const Source& source, const std::string& field);

}  // namespace shunt::reindex
