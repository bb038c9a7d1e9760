#pragma once

#include "base/checksum.h"
#include "mysql/schema/value_encoding.h"

namespace shunt::mysql {

// Returns the same value as the SQL function CRC32() for `bytes`.
uint64_t compute_crc32(std::string_view bytes);

// Computes row checksums on the client and on the server, with identical results for identical
// rows. Thread-safe.
class RowHasher {
 public:
  explicit RowHasher(std::span<const Column> columns);

  // Returns the checksum of one row. `fields` must be selected with build_copy_select_list().
  Checksum hash_row(Connection::Fields fields) const;
  // Returns the checksum of the rows that `from_clause` ("FROM t WHERE ...") selects, computed by
  // the server. `connection` must use RowWriter::get_session_settings().
  Checksum query_checksum(Connection& connection, std::string_view from_clause,
                          const QueryLimits& limits = {}) const;

 private:
  struct Term {
    bool is_hashed = false;
    bool is_nullable = false;
  };

  std::vector<Term> terms_;
  std::string select_clause_;
};

}  // namespace shunt::mysql
